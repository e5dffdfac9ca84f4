//! The applications that ship on top of the core.

mod app;
pub mod blast;
pub mod nice;
#[cfg(feature = "triage")]
pub mod triage;

pub use app::App;

pub fn all() -> Vec<Box<dyn App>> {
    vec![
        Box::new(blast::Blast::default()),
        Box::new(nice::Nice::default()),
        #[cfg(feature = "triage")]
        Box::new(triage::Triage::default()),
    ]
}
