//! Gathers the names that the broker knows from a message's annotations and properties.

use std::fmt::Display;

use super::names::{Edition, Name, Spelling};
use super::scalar::Number;
use super::sections::Sections;
use super::time::Times;
use super::wire::Value;
use super::zone::Zone;
use super::{Message, Refusal};

/// The most bytes in a schedule id, producer name, deduplication id, receipt address,
/// cron pattern or time zone.
pub const MAX_NAME_LEN: usize = 512;

/// A value, with its name as the sender spelled it.
#[derive(Debug, Clone, Copy)]
pub struct Directive<'a> {
    pub key: &'a [u8],
    pub value: Value<'a>,
}

impl<'a> Directive<'a> {
    pub fn of_text(key: &'a str, text: &'a str) -> Self {
        Self {
            key: key.as_bytes(),
            value: Value::String(text.as_bytes()),
        }
    }

    #[cold]
    pub fn refuse(self, problem: impl Display) -> Refusal {
        Refusal::of_field(self.key, problem)
    }

    pub fn bytes(self) -> Result<&'a [u8], Refusal> {
        match self.value {
            Value::Uuid(bytes) => Ok(bytes),
            other => other
                .as_bytes()
                .ok_or_else(|| self.refuse("must be a string or binary")),
        }
    }

    pub fn id(self) -> Result<&'a [u8], Refusal> {
        let bytes = self.bytes()?;
        match bytes.len() {
            1..=MAX_NAME_LEN => Ok(bytes),
            len => Err(self.refuse(format_args!(
                "must be 1 to {MAX_NAME_LEN} bytes long, not {len}"
            ))),
        }
    }

    pub fn text(self) -> Result<&'a str, Refusal> {
        let text = self
            .value
            .as_str()
            .ok_or_else(|| self.refuse("must be a string"))?;
        self.id().map(|_| text)
    }

    pub fn whole(self, least: i64, most: i64) -> Result<i64, Refusal> {
        let whole = Number::read(self.value).and_then(Number::exact);
        whole
            .filter(|whole| (least..=most).contains(whole))
            .ok_or_else(|| {
                self.refuse(format_args!(
                    "must be a whole number from {least} to {most}"
                ))
            })
    }
}

/// All that one message says. An annotation beats a property, except that the latest time holds.
#[derive(Debug, Default)]
pub struct Directives<'a> {
    said: [Option<Directive<'a>>; Name::COUNT],
    times: Times,
    edition: Edition,
    /// Why a new send is refused. What a broker has accepted already is not judged again.
    mistake: Option<Refusal>,
    /// Whether any name is relative or repeating, or one that the first edition lacks.
    pub has_instructions: bool,
}

impl<'a> Directives<'a> {
    pub fn new(edition: Edition) -> Self {
        Self {
            edition,
            ..Self::default()
        }
    }

    /// Those of a message that was accepted, whether or not it would be now.
    pub fn of(message: &'a Message) -> Result<Self, Refusal> {
        let mut directives = Self::new(message.edition());
        directives.read(&message.sections(), |_, _| {})?;
        directives.place_local_time()?;
        Ok(directives)
    }

    /// Shows each application property to `visit` on the way.
    #[inline]
    pub fn read(
        &mut self,
        sections: &Sections<'a>,
        mut visit: impl FnMut(&'a [u8], Value<'a>),
    ) -> Result<(), Refusal> {
        for entry in sections.annotations {
            match entry? {
                (Value::Symbol(key) | Value::String(key), value) => self.note(key, value),
                (Value::Unsigned(_), _) => {}
                _ => {
                    return Err(Refusal::decode_error(
                        "an annotation's key is not a symbol or a number",
                    ));
                }
            }
        }
        for entry in sections.application_properties {
            let (Value::String(key) | Value::Symbol(key), value) = entry? else {
                return Err(Refusal::decode_error(
                    "an application property's key is not a string",
                ));
            };
            visit(key, value);
            self.note(key, value);
        }
        if self.has(Name::DeadLetterReason) {
            self.forget_first_send(sections);
        }
        Ok(())
    }

    /// A dead letter keeps its first send's identity in its properties, and in no annotation.
    #[cold]
    fn forget_first_send(&mut self, sections: &Sections<'a>) {
        for said in &mut self.said {
            said.take_if(|directive| {
                let is_key = |(key, _): (Value<'_>, _)| key.as_bytes() == Some(directive.key);
                Name::of(directive.key).is_some_and(Name::identifies_a_send)
                    && !sections.annotations.flatten().any(is_key)
            });
        }
    }

    /// Takes account of an annotation or a property.
    #[inline]
    pub fn note(&mut self, key: &'a [u8], value: Value<'a>) {
        if let Some(spelling) = Spelling::of(key)
            && let Err(mistake) = self.note_known(spelling, Directive { key, value })
        {
            self.mistake.get_or_insert(mistake);
        }
    }

    fn note_known(&mut self, spelling: Spelling, directive: Directive<'a>) -> Result<(), Refusal> {
        match spelling {
            Spelling::Honoured(_, since) if since > self.edition => Ok(()),
            Spelling::Honoured(name, since) => {
                if !directive.value.is_null() {
                    self.said[name as usize].get_or_insert(directive);
                }
                self.has_instructions |= name.is_relative_or_repeating() || since > Edition::First;
                self.times.note(name, directive)
            }
            Spelling::Mistaken { right, .. } => {
                let in_jms = match right.contains('-') {
                    true => format!(", or in JMS {}", right.replace('-', "_")),
                    false => String::new(),
                };
                Err(directive.refuse(format_args!(
                    "is not a name that DueMQ reads: write {right}{in_jms}"
                )))
            }
        }
    }

    /// Refuses a new send that has a mistaken name or time, and completes [`Self::times`].
    #[inline]
    pub fn check(&mut self) -> Result<(), Refusal> {
        match self.mistake.take() {
            Some(mistake) => Err(mistake),
            None => self.place_local_time(),
        }
    }

    #[inline]
    fn place_local_time(&mut self) -> Result<(), Refusal> {
        let mut times = self.times;
        times.place_in(|| self.zone())?;
        self.times = times;
        Ok(())
    }

    pub fn edition(&self) -> Edition {
        self.edition
    }

    /// The zone of a cron pattern or a local time.
    pub fn zone(&self) -> Result<Option<Zone>, Refusal> {
        self.get(Name::TimeZone, |directive| {
            let zone = match self.edition {
                Edition::First => Zone::look_up(directive.text()?),
                Edition::Second => directive.text()?.parse(),
            };
            zone.map_err(|error| directive.refuse(error))
        })
    }

    #[inline]
    pub fn has(&self, name: Name) -> bool {
        self.said[name as usize].is_some()
    }

    /// Reads what was said under a name, if anything.
    #[inline]
    pub fn get<T>(
        &self,
        name: Name,
        read: impl FnOnce(Directive<'a>) -> Result<T, Refusal>,
    ) -> Result<Option<T>, Refusal> {
        match &self.said[name as usize] {
            Some(directive) => read(*directive).map(Some),
            None => Ok(None),
        }
    }

    #[inline]
    pub fn string(&self, name: Name) -> Result<Option<String>, Refusal> {
        self.get(name, |directive| directive.text().map(String::from))
    }

    #[inline]
    pub fn times(&self) -> Times {
        self.times
    }

    /// Whether this is a tick or a dead letter that a consumer has sent on.
    #[inline]
    pub fn is_marked(&self) -> bool {
        self.has(Name::ScheduleTick) || self.has(Name::DeadLetterReason)
    }
}
