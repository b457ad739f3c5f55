fn main() {
    // Migrations are embedded, and Cargo cannot see a new file in there by itself.
    println!("cargo:rerun-if-changed=migrations");
}
