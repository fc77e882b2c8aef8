//! The operator's commands, through the real binary, and the recipes in the manual.

mod access;
mod addresses;
mod backup;
mod check;
mod cron;
mod jobs;
mod operator;
mod recipes;
mod renumbering;
mod scheduled;
mod scripting;
mod terminal;
