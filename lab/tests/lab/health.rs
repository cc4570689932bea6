//! What `status` and `fleet` say in an outage, and after its cure.
