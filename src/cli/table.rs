//! Tables for people. Every cell is escaped here, so no caller can forget to.

use std::fmt::Display;

use comfy_table::{CellAlignment, Table, presets};

use super::terminal::escape;

/// One long name or body must not push the other columns off the screen.
const MAX_EXCERPT: usize = 48;

/// A column's heading, and how to fill it.
pub struct Column<T> {
    heading: &'static str,
    alignment: CellAlignment,
    cell: Box<dyn Fn(&T) -> String>,
}

/// A column of text, which is left out if no row has any.
pub fn text<T, D: Display>(
    heading: &'static str,
    cell: impl Fn(&T) -> Option<D> + 'static,
) -> Column<T> {
    Column {
        heading,
        alignment: CellAlignment::Left,
        cell: Box::new(move |row| shown(cell(row)).unwrap_or_default()),
    }
}

/// Like [`text`], set to the right.
pub fn number<T, D: Display>(
    heading: &'static str,
    cell: impl Fn(&T) -> Option<D> + 'static,
) -> Column<T> {
    Column {
        alignment: CellAlignment::Right,
        ..text(heading, cell)
    }
}

pub fn table<T>(rows: &[T], columns: impl IntoIterator<Item = Column<T>>) -> String {
    let is_used = |column: &Column<T>| rows.iter().any(|row| !(column.cell)(row).is_empty());
    let columns: Vec<_> = columns.into_iter().filter(is_used).collect();
    let mut table = Table::new();
    table.set_header(columns.iter().map(|column| column.heading));
    for row in rows {
        table.add_row(columns.iter().map(|column| escape(&(column.cell)(row))));
    }
    for (drawn, column) in table.column_iter_mut().zip(&columns) {
        drawn.set_cell_alignment(column.alignment);
    }
    draw(table)
}

/// A line for each field that has a value.
pub fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, Option<String>)>) -> String {
    let fields: Vec<_> = (fields.into_iter())
        .filter_map(|(label, value)| Some((label, escape(&value?))))
        .collect();
    let width = fields.iter().map(|(label, _)| label.len()).max();
    let width = width.unwrap_or(0);
    let lines = (fields.iter()).map(|(label, value)| format!("{label:width$}  {value}"));
    lines.collect::<Vec<_>>().join("\n")
}

pub fn shown(value: Option<impl Display>) -> Option<String> {
    value.map(|value| value.to_string())
}

pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(MAX_EXCERPT) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

fn draw(mut table: Table) -> String {
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.load_style(presets::NOTHING).trim_fmt()
}
