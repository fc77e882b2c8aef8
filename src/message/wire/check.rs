//! The guard that makes untrusted bytes safe to hand to a recursive decoder.

use super::code::{LIST0, NULL};
use super::{Error, Items, Reader, Value};

/// How deep lists, maps, arrays and descriptors may nest.
pub const MAX_DEPTH: usize = 64;

/// How many array elements that occupy no bytes are allowed beyond one for each byte of input.
const FREE_ELEMENTS: usize = 255;

/// Checks the first value in `bytes` and all within it, and returns its encoded length.
///
/// Every size and count must agree with the input, so decoding the value takes
/// time and memory in proportion to the input. Text is not checked for UTF-8.
pub fn check(bytes: &[u8]) -> Result<usize, Error> {
    let mut walk = Walk {
        free_elements: bytes.len().saturating_add(FREE_ELEMENTS),
    };
    let mut top = Level {
        items: Items {
            reader: Reader::new(bytes),
            remaining: 1,
            element: None,
        },
        depth: 0,
    };
    // Only values with a collection inside a collection need the stack.
    if let Some(mut outer) = walk.next_collection(&mut top)?
        && let Some(inner) = walk.descend_or_close(&mut outer)?
    {
        walk.nested(outer, inner)?;
    }
    Ok(top.items.reader.read_since(bytes).len())
}

/// Checks each of a run of values, such as a message's sections.
pub fn check_all(mut bytes: &[u8]) -> Result<(), Error> {
    while !bytes.is_empty() {
        bytes = bytes.get(check(bytes)?..).unwrap_or_default();
    }
    Ok(())
}

/// A collection that is being walked.
#[derive(Clone, Copy, Default)]
struct Level<'a> {
    items: Items<'a>,
    depth: usize,
}

struct Walk {
    free_elements: usize,
}

impl Walk {
    #[inline(never)]
    fn nested<'a>(&mut self, outer: Level<'a>, mut current: Level<'a>) -> Result<(), Error> {
        let mut parents = [outer; MAX_DEPTH];
        let mut open = 1;
        loop {
            if let Some(child) = self.descend_or_close(&mut current)? {
                *parents.get_mut(open).ok_or(Error::TooDeep)? = current;
                open += 1;
                current = child;
            } else if let Some(parent) = open.checked_sub(1).and_then(|last| parents.get(last)) {
                open -= 1;
                current = *parent;
            } else {
                return Ok(());
            }
        }
    }

    /// As [`Self::next_collection`], for a level whose items must fill it.
    #[inline(always)]
    fn descend_or_close<'a>(&mut self, level: &mut Level<'a>) -> Result<Option<Level<'a>>, Error> {
        match self.next_collection(level)? {
            None if !level.items.reader.is_empty() => Err(Error::WrongCount),
            child => Ok(child),
        }
    }

    /// Checks a level's items up to the next that holds others, and returns that one.
    #[inline(always)]
    fn next_collection<'a>(&mut self, level: &mut Level<'a>) -> Result<Option<Level<'a>>, Error> {
        let items = &mut level.items;
        if let Some(NULL..=LIST0) = items.element {
            let count = std::mem::take(&mut items.remaining) as usize;
            let left = self.free_elements.checked_sub(count);
            self.free_elements = left.ok_or(Error::WrongCount)?;
        }
        while items.remaining > 0 {
            items.remaining -= 1;
            let (code, descriptors) = match items.element {
                Some(code) => (code, 0),
                None => items.reader.constructor()?,
            };
            let inner = match items.reader.skip_plain(code)? {
                true => None,
                false => match items.reader.value_of(code)? {
                    Value::List(inner) | Value::Array(inner) => Some(inner),
                    Value::Map(entries) => Some(entries.items()),
                    _ => None,
                },
            };
            let depth = level.depth + descriptors + usize::from(inner.is_some());
            if depth > MAX_DEPTH {
                return Err(Error::TooDeep);
            }
            if let Some(items) = inner {
                return Ok(Some(Level { items, depth }));
            }
        }
        Ok(None)
    }
}
