use std::time::{Duration, SystemTime};

use super::*;

#[tokio::test]
async fn a_folder_is_copied_with_its_paths_and_dates_and_only_once() {
    let server = with_files(&format!("keep_paths = true\n{PASSING}")).file("album/2020/a.txt", "a").start().await;
    let (source, date) =
        (server.dir().join("album/2020/a.txt"), SystemTime::UNIX_EPOCH + Duration::from_secs(1_600_000_000));
    fs::File::open(&source).unwrap().set_modified(date).unwrap();
    server.write("album/large", vec![b'x'; 2_500_000]).await;
    std::os::unix::fs::symlink(&source, server.dir().join("album/link")).unwrap();
    let ingest = async |more: &[&str]| {
        server.cli(&[&["ingest", "p", "album", "--wait", "--json"], more].concat()).await.json_lines()
    };

    let jobs = ingest(&[]).await;
    let result = &jobs.iter().find(|job| job["result"]["size"] == 1).unwrap()["result"];
    assert_eq!((jobs.len(), &result["path"]), (2, &json!("done/album/2020/a.txt")));
    assert_eq!(result["source_path"], source.canonicalize().unwrap().to_str().unwrap());
    assert_eq!(result["modified_at"], "2020-09-13T12:26:40Z");
    assert_eq!(fs::metadata(server.dir().join("data/done/album/2020/a.txt")).unwrap().modified().unwrap(), date);
    assert_eq!(read(&server, "data/done/album/large"), read(&server, "album/large"));

    assert_eq!(ingest(&[]).await.len(), 0);
    server.write("album/2020/a.txt", "changed").await;
    assert_eq!(ingest(&[]).await.len(), 1);
    assert_eq!(ingest(&["--again"]).await.len(), 2);
}

#[tokio::test]
async fn files_that_cannot_be_sent_are_listed_and_the_rest_go() {
    let config = format!("max_file_size = 5\n{PASSING}");
    let server = with_files(&config).file("in/small", "1").file("in/large", "123456").start().await;
    let errors = server.cli(&["ingest", "p", "missing", "in", "--wait"]).await.failed();
    for said in ["cannot send missing", "in/large: the file is larger", "2 files could not be sent"] {
        assert!(errors.contains(said), "{errors}");
    }
    assert_eq!(list(&server, "data/done"), ["small", "small.json"]);
    assert!(server.cli(&["ingest", "other", "in"]).await.failed().contains("there is no pipeline other"));
}

#[tokio::test]
async fn a_full_spool_is_waited_out() {
    let server = with_files(&format!("max_spool_files = 2\n{GATED}")).start().await;
    for n in 0..6 {
        server.write(format!("in/{n}"), vec![n; if n == 5 { 1_100_000 } else { 1 }]).await;
    }
    let mut ingest = Process::spawn(&mut server.command(&["ingest", "p", "in", "--wait"]));
    eventually("it says that it waits", async || ingest.stderr().contains("waiting: the spool is at")).await;
    server.write("open", "").await;
    assert_eq!(ingest.wait().await.ok().trim(), "6  done/");
}

#[tokio::test]
async fn files_with_equal_content_are_listed() {
    let server = with_files(PASSING).start().await;
    let mut ids = Vec::new();
    for (name, content) in [("a \"b\"", "same"), ("b", "other"), ("c", "same")] {
        ids.push(upload(&server, name, content).await);
    }
    completes(&server, 3).await;
    let groups = server.cli(&["duplicates", "p", "--json"]).await.json_lines();
    let files = json!([{"id": ids[0], "source": "a \"b\"", "path": "done/a \"b\""}, {"id": ids[2], "source": "c", "path": "done/c"}]);
    assert_eq!((groups.len(), &groups[0]["count"], &groups[0]["files"]), (1, &json!(2), &files));
}
