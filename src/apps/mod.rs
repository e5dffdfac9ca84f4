//! The applications that ship on top of the core.

mod app;
pub mod blast;
#[cfg(feature = "triage")]
pub mod triage;

pub use app::App;

pub fn all() -> Vec<Box<dyn App>> {
    vec![
        Box::new(blast::Blast),
        #[cfg(feature = "triage")]
        Box::new(triage::Triage::default()),
    ]
}
