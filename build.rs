fn main() {
    // scripts/prepare-sql sets this to have every statement checked against a database again.
    println!("cargo:rerun-if-env-changed=SIBROKER_SQL_CHECK_URL");
    // Migrations are embedded, and Cargo cannot see a new file in there by itself.
    println!("cargo:rerun-if-changed=migrations");
}
