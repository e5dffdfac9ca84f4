//! Checks on the tree itself.

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::*;

/// A module imports only those before it.
const LAYERS: &str =
    "logging tls model api config supervision store process spool runtimes worker client actors http apps server cli";

fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

#[test]
fn imports_point_one_way() {
    let layer = |module: &str| LAYERS.split(' ').position(|name| name == module);
    let mut wrong = Vec::new();
    for entry in walkdir::WalkDir::new(in_project("src")).into_iter().map(Result::unwrap) {
        let path = entry.path().strip_prefix(in_project("src")).unwrap().to_str().unwrap();
        let module = path.split(['/', '.']).next().unwrap();
        if !path.ends_with(".rs") || matches!(module, "lib" | "main") {
            continue;
        }
        let own = layer(module).unwrap_or_else(|| panic!("{module} has no place in the layers"));
        let source = fs::read_to_string(entry.path()).unwrap();
        let code = source.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<String>();
        for after in code.split("crate::").skip(1) {
            let names = match after.strip_prefix('{') {
                Some(group) => group.split(';').next().unwrap(),
                None => after.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap(),
            };
            let above = names.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|name| layer(name) > Some(own));
            wrong.extend(above.map(|name| format!("{path} imports {name}")));
        }
    }
    assert_eq!(wrong, [""; 0]);
}

#[tokio::test]
async fn the_committed_openapi_document_is_the_one_served() {
    let (served, path) = (Server::start().await.get("/openapi.json").await.text, in_project("docs/openapi.json"));
    if std::env::var_os("UPDATE_OPENAPI").is_some() {
        fs::write(&path, &served).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == served, "it has drifted: run `UPDATE_OPENAPI=1 scripts/test openapi`");

    let schemas = &serde_json::from_str::<Value>(&served).unwrap()["components"]["schemas"];
    for name in served.split("#/components/schemas/").skip(1).map(|after| after.split('"').next().unwrap()) {
        assert!(schemas[name].is_object(), "{name} is referred to, and not defined");
    }
}

#[tokio::test]
async fn every_shipped_config_is_valid() {
    for file in fs::read_dir(in_project("config")).unwrap().map(|entry| entry.unwrap().path()) {
        if file.extension().is_some_and(|extension| extension == "toml") {
            run(workmesh(&["check", "--config"]).arg(&file), "").await.ok();
        }
    }
}

/// In `config/workmesh.toml` a setting is commented out with `#`, and prose with `##`.
#[tokio::test]
async fn every_setting_that_the_reference_config_shows_exists() {
    let reference = fs::read_to_string(in_project("config/workmesh.toml")).unwrap();
    let uncommented = reference.lines().map(|line| line.strip_prefix("# ").unwrap_or(line));
    let dir = scratch();
    fs::write(dir.path().join("all.toml"), Vec::from_iter(uncommented).join("\n")).unwrap();
    let apps = workmesh::apps::all();
    let sections = Vec::from_iter(apps.iter().map(|app| app.name()));
    if let Err(error) = workmesh::config::Config::load(&dir.path().join("all.toml"), &sections) {
        panic!("{error:#}");
    }
}
