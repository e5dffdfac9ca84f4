use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;
use tempfile::TempDir;

use super::*;

fn layout(dir: &TempDir) -> Layout {
    Layout { dir: dir.path().to_owned(), terminals: vec!["done".into(), FAILED.into()], keep_paths: true }
}

fn spool() -> (TempDir, Spool) {
    let dir = tempfile::tempdir().unwrap();
    let spool = Spool::open(layout(&dir)).unwrap();
    (dir, spool)
}

fn admit(spool: &Spool, name: &str, content: &str) -> FileRecord {
    let mut incoming = spool.receive().unwrap();
    incoming.write_all(content.as_bytes()).unwrap();
    let origin = Origin { original_name: name.into(), ..Origin::default() };
    spool.admit(vec![incoming.finish(SpoolName::new(name, None), origin).unwrap()]).remove(0).unwrap()
}

fn file_all(spool: &Spool, terminal: &str, jobs: &[(i64, FileRecord)]) -> Vec<Value> {
    let findings = &Findings::default();
    let departures: Vec<_> =
        jobs.iter().map(|(job, record)| Departure { job: *job, record, terminal, findings, error: None }).collect();
    spool
        .file_away(&departures)
        .into_iter()
        .map(|result| serde_json::from_str(result.unwrap().get()).unwrap())
        .collect()
}

fn files(dir: &TempDir) -> Vec<String> {
    let paths = inbox::list(dir.path()).into_iter().map(|path| readable(path.strip_prefix(dir.path()).unwrap()));
    paths.collect::<BTreeSet<_>>().into_iter().collect()
}

#[test]
fn one_process_has_the_directory_and_the_next_clears_what_it_left_unfinished() {
    let (dir, first) = spool();
    assert_eq!(Spool::open(layout(&dir)).unwrap_err().kind(), io::ErrorKind::ResourceBusy);
    first.unfinished().unwrap().keep().unwrap();
    first._lock.unlock().unwrap();
    assert_eq!(Spool::open(layout(&dir)).unwrap().id(), first.id());
    assert_eq!(fs::read_dir(dir.path().join(SPOOL)).unwrap().count(), 0);
}

#[test]
fn a_replay_after_the_rename_gets_the_same_result() {
    let (_dir, spool) = spool();
    let record = admit(&spool, "a.txt", "one");
    let result = file_all(&spool, "done", &[(7, record.clone())]).remove(0);
    let Whereabouts::Filed(again) = spool.recall(7, &record).unwrap() else { panic!("not found") };
    assert_eq!(serde_json::from_str::<Value>(again.get()).unwrap(), result);
    assert!(matches!(spool.recall(8, &record).unwrap(), Whereabouts::Gone));
}

#[test]
fn a_replay_before_the_rename_lands_in_the_same_place_or_clears_it() {
    for (terminal, expected) in [("done", "done/a~7.txt"), (FAILED, "failed/a.txt")] {
        let (dir, spool) = spool();
        let jobs = [(6, admit(&spool, "a.txt", "other")), (7, admit(&spool, "a.txt", "mine"))];
        file_all(&spool, "done", &jobs);
        fs::rename(dir.path().join("done/a~7.txt"), spool.path_of(&jobs[1].1.spool_name)).unwrap();
        ["done/a.txt", "done/a.txt.json"].iter().for_each(|taken| fs::remove_file(dir.path().join(taken)).unwrap());

        file_all(&spool, terminal, &jobs[1..]);
        assert_eq!(files(&dir), [expected.to_owned(), format!("{expected}.json")]);
    }
}

#[test]
fn a_failed_file_is_taken_back_without_its_sidecar() {
    let (dir, spool) = spool();
    let record = admit(&spool, "a.txt", "one");
    file_all(&spool, FAILED, &[(7, record.clone())]);
    assert!(matches!(spool.recall(7, &record).unwrap(), Whereabouts::InSpool));
    assert_eq!(files(&dir), [format!("spool/{}", record.spool_name.as_str())]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn every_file_survives_however_its_name_collides(
        names in prop::collection::vec("(a/|a.json/)?a(~[123])?(\\.json){0,2}", 2..9),
        batch in 1..5usize,
    ) {
        let (dir, spool) = spool();
        let jobs: Vec<_> = (1..).zip(&names).map(|(job, name)| (job, admit(&spool, name, &job.to_string()))).collect();
        let results: Vec<_> = jobs.chunks(batch).flat_map(|jobs| file_all(&spool, "done", jobs)).collect();
        for ((job, _), result) in jobs.iter().zip(results) {
            let read = |field: &str| fs::read_to_string(dir.path().join(result[field].as_str().unwrap())).unwrap();
            prop_assert_eq!(read("path"), job.to_string());
            prop_assert_eq!(&serde_json::from_str::<Value>(&read("sidecar")).unwrap(), &result);
        }
        prop_assert_eq!(files(&dir).len(), 2 * names.len());
    }
}
