//! `workmesh duplicates`

use reqwest::Method;

use super::connection::Connection;
use super::output::{Output, counted, printable};
use crate::api::{Duplicates, DuplicatesQuery};
use crate::client::Repeat;
use crate::model::QueueName;

/// List the files of a pipeline that have equal content
#[derive(clap::Args)]
pub struct Args {
    pipeline: QueueName,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Args { pipeline, connection }: Args) -> anyhow::Result<()> {
    let (client, route) = (connection.client()?, format!("/v1/pipelines/{pipeline}/duplicates"));
    let (mut output, mut query) = (Output::new(), DuplicatesQuery::default());
    loop {
        let page: Duplicates = client.call(client.request(Method::GET, &route).query(&query), Repeat::Freely).await?;
        for group in page.groups {
            if connection.json {
                output.json(&group)?;
                continue;
            }
            output.line(format_args!(
                "{}  {} of {}",
                group.sha256,
                counted(group.count, "file"),
                counted(group.size, "byte")
            ))?;
            for file in group.files {
                let filed = file.path.map(|path| format!(" -> {path}")).unwrap_or_default();
                output.line(format_args!("  job {}  {}", file.id, printable(&(file.source + &filed))))?;
            }
        }
        query.cursor = page.next_cursor;
        if query.cursor.is_none() {
            return output.flush();
        }
    }
}
