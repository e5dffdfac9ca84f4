mod jobs;
mod live;
mod mesh;
mod safety;
