//! The plugin's commands, typed as kubectl's users type them.
