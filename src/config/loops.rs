//! Finds dead-letter and expiry queues that lead back to where they started.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};

use super::name::DEAD_LETTER_SUFFIX;
use super::{Config, ConfigError};

pub(super) fn check(config: &Config) -> Result<(), ConfigError> {
    // A loop cannot be made of default `.dlq` names alone, so it has one of these in it.
    let mut starts = config.dead_letter_queues.iter();
    match starts.find_map(|start| way_back(config, start)) {
        Some(chain) => Err(ConfigError::Loop { chain }),
        None => Ok(()),
    }
}

fn targets(config: &Config, name: &str, is_dead_letter_queue: bool) -> Vec<String> {
    let settings = config.queue(name, is_dead_letter_queue);
    let targets = [settings.dead_letter_queue, settings.expiry_queue];
    targets.into_iter().flatten().collect()
}

/// The shortest chain from `start` to itself.
fn way_back(config: &Config, start: &str) -> Option<Vec<String>> {
    let mut first_steps = targets(config, start, true);
    // Being named as a target is what frees `start` from patterns and defaults. If those would
    // close a loop, it was meant as a working queue, and must not quietly stop being one.
    // A pattern may still cover its own target: "jobs.#" can use "jobs.failed".
    if !start.ends_with(DEAD_LETTER_SUFFIX) {
        let as_working_queue = targets(config, start, false).into_iter();
        first_steps.extend(as_working_queue.filter(|target| target != start));
    }
    let mut steps: VecDeque<_> = first_steps
        .into_iter()
        .map(|to| (start.to_owned(), to))
        .collect();
    let mut came_from = BTreeMap::<String, String>::new();
    while let Some((from, to)) = steps.pop_front() {
        if to == start {
            let back = std::iter::successors(Some(&from), |name| came_from.get(*name));
            let mut chain: Vec<_> = back.cloned().collect();
            chain.reverse();
            chain.push(to);
            return Some(chain);
        }
        if let Entry::Vacant(unvisited) = came_from.entry(to.clone()) {
            let onward = targets(config, &to, true).into_iter();
            steps.extend(onward.map(|next| (to.clone(), next)));
            unvisited.insert(from);
        }
    }
    None
}
