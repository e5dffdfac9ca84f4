//! Ends the leases that have run out.

use std::time::Duration;

use jiff::SignedDuration;

use super::Mesh;
use crate::store::Reaped;
use crate::supervision::{Child, Periodic, Upkeep};

pub struct Reaper {
    mesh: Mesh,
    /// None after a start or a failure, which gives workers time to send the heartbeats that they could not.
    last_pass: Option<Reaped>,
    /// Lost refills wait here for one more pass, so that a statement still on its way has arrived.
    to_undo: Vec<Vec<i64>>,
}

impl Reaper {
    pub fn child(mesh: &Mesh) -> Child {
        let mesh = mesh.clone();
        let reaper = move || Self { mesh: mesh.clone(), last_pass: None, to_undo: Vec::new() };
        Periodic::child("reaper", Duration::from_millis(250), reaper)
    }

    async fn undo_lost_refills(&mut self) -> anyhow::Result<()> {
        while let Some(fences) = self.to_undo.last() {
            self.mesh.store().undo_refill(fences).await?;
            self.to_undo.pop();
        }
        self.to_undo = self.mesh.node().take_lost_refills();
        Ok(())
    }
}

impl Upkeep for Reaper {
    const BATCH: u64 = 1_000;

    async fn run_once(&mut self) -> anyhow::Result<u64> {
        let pass = self.mesh.store().urgent().reap(self.last_pass.take()).await?;
        self.last_pass = Some(pass);
        if pass.at.duration_since(pass.serving_since) > SignedDuration::from_secs(1) {
            self.undo_lost_refills().await?;
        }
        Ok(pass.checked)
    }
}
