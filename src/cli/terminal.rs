//! Keeps other people's text from driving the user's terminal.

/// Replaces control characters, line breaks included, with escapes such as `\u{1b}`.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            escaped.extend(character.escape_debug());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_control_characters_are_escaped() {
        assert_eq!(
            super::escape("\"é\"\u{1b}[2J\u{9b}\n"),
            r#""é"\u{1b}[2J\u{9b}\n"#
        );
    }
}
