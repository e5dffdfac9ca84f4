mod apps;
mod jobs;
mod live;
mod mesh;
mod safety;
