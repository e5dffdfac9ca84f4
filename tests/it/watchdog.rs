//! The actor that owns running commands.

use tokio_util::sync::CancellationToken;
use workmesh::actors::watchdog::Watchdog;
use workmesh::model::Policy;
use workmesh::process::Invocation;
use workmesh::supervision::Supervisor;

use crate::harness::*;
use crate::process::sh;

#[test]
fn shutting_down_stops_each_command_gently_and_answers_its_caller() {
    actix::System::new().block_on(async {
        let (dir, mailbox, stop) = (scratch(), Watchdog::mailbox(), CancellationToken::new());
        let root = Supervisor::new("root", Policy::default()).with([Watchdog::child(&mailbox)]).run(stop.clone());
        let command = sh("trap 'echo tidied; exit' TERM; : > ready; while :; do sleep 0.01; done").dir(dir.path());
        let run = mailbox.run(Invocation { grace: PATIENCE, ..Invocation::new(command) }, CancellationToken::new());
        let shut_down = async {
            eventually("the command starts", async || dir.path().join("ready").exists()).await;
            stop.cancel();
        };
        let (_, finished, ()) = tokio::join!(root, run, shut_down);
        assert_eq!(finished.unwrap().unwrap().stdout.message(), "tidied");
    });
}
