//! Tables and properties for the pure decisions about a Node.
