//! Compiles the `frontend` crate to WebAssembly, and generates its JavaScript loader.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Result;

const TARGET: &str = "wasm32-unknown-unknown";

/// Writes `page_bg.wasm` and `page.js` to `out_dir`.
pub fn build(workspace: &Path, out_dir: &Path, is_release: bool) -> Result<()> {
    let profile = if is_release { "page" } else { "page-dev" };
    let module = compile(workspace, &target_dir(out_dir)?, profile)?;
    wasm_bindgen_cli_support::Bindgen::new()
        .input_path(module)
        .out_name("page")
        .web(true)?
        .omit_default_module_path(false)
        .remove_name_section(true)
        .generate(out_dir)?;
    Ok(())
}

/// Returns the path of the compiled module.
fn compile(workspace: &Path, target_dir: &Path, profile: &str) -> Result<PathBuf> {
    let status = Command::new(env::var("CARGO")?)
        .current_dir(workspace)
        .args(["build", "--locked", "--package", "migdeck-frontend"])
        .args(["--target", TARGET, "--profile", profile])
        .arg("--target-dir")
        .arg(target_dir)
        // Leptos compiles much faster when the types of its views are erased.
        .env("CARGO_ENCODED_RUSTFLAGS", "--cfg=erase_components")
        // Otherwise `cargo clippy` on the backend would rebuild the page with clippy.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !status.success() {
        let advice = format!("If the target is missing, run `rustup target add {TARGET}`");
        return Err(format!("the page did not build. {advice}").into());
    }
    Ok(target_dir
        .join(TARGET)
        .join(profile)
        .join("migdeck_frontend.wasm"))
}

/// The page needs its own target directory, because the outer Cargo has locked the backend's.
/// It is `target/page`, so that all builds of the backend share one build of the page.
fn target_dir(out_dir: &Path) -> Result<PathBuf> {
    // `out_dir` is target/[TRIPLE/]PROFILE/build/CRATE/out.
    let build_dir = out_dir.ancestors().find(|dir| dir.ends_with("build"));
    let mut root = build_dir.and_then(|dir| dir.parent()?.parent());
    let backend_triple = env::var("TARGET")?;
    if root.is_some_and(|dir| dir.ends_with(&backend_triple)) {
        root = root.and_then(Path::parent);
    }
    Ok(root.unwrap_or(out_dir).join("page"))
}
