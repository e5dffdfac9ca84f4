//! What pages are made of. Applications build their panels from these too.

pub mod action;
pub mod activity;
pub mod chart;
pub mod format;
pub mod graph;
pub mod json;
pub mod widgets;
