//! Builds the page for wasm in a target directory of its own, and compresses its files for the binary to embed.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

type Outcome<T> = Result<T, Box<dyn Error>>;

fn main() -> Outcome<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    #[cfg(feature = "ui")]
    let (build, files) = page::embed(&out)?;
    #[cfg(not(feature = "ui"))]
    let (build, files) = ("none", "");
    let source = format!(
        "pub const BUILD: &str = {build:?};\nconst FILES: &[(&str, &str, &[u8], &[u8])] = &[{files}];\n"
    );
    Ok(fs::write(out.join("page.rs"), source)?)
}

#[cfg(feature = "ui")]
mod page {
    use std::hash::{DefaultHasher, Hash, Hasher};
    use std::io::Write;
    use std::path::{Path, PathBuf};
    use std::process::Command;
    use std::{env, fs};

    use brotli::enc::backward_references::BrotliEncoderMode;
    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::Outcome;

    const TARGET: &str = "wasm32-unknown-unknown";

    /// Gives the build's name, and the entries of `FILES` as source.
    pub fn embed(out: &Path) -> Outcome<(String, String)> {
        let workspace = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?).join("..");
        for input in [
            "frontend/src",
            "frontend/Cargo.toml",
            "shared/src",
            "assets/page",
            "Cargo.toml",
            "Cargo.lock",
        ] {
            println!(
                "cargo::rerun-if-changed={}",
                workspace.join(input).display()
            );
        }
        let is_release = env::var("PROFILE")? == "release";
        let wasm = compile(
            &workspace,
            out,
            if is_release { "page" } else { "page-dev" },
        )?;
        wasm_bindgen_cli_support::Bindgen::new()
            .input_path(wasm)
            .out_name("page")
            .web(true)?
            .omit_default_module_path(false)
            .remove_name_section(true)
            .generate(out)?;

        let asset = |name: &str| fs::read(workspace.join("assets/page").join(name));
        // The content security policy allows no inline script, so the loader starts itself.
        let loader = [
            fs::read(out.join("page.js"))?,
            b"\n__wbg_init();\n".to_vec(),
        ]
        .concat();
        let files = [
            (
                "index.html",
                "text/html; charset=utf-8",
                asset("index.html")?,
            ),
            ("page.css", "text/css", asset("page.css")?),
            ("icon.svg", "image/svg+xml", asset("icon.svg")?),
            (
                "manifest.json",
                "application/manifest+json",
                asset("manifest.json")?,
            ),
            ("page.js", "text/javascript", loader),
            (
                "page_bg.wasm",
                "application/wasm",
                fs::read(out.join("page_bg.wasm"))?,
            ),
        ];
        let mut hasher = DefaultHasher::new();
        files.hash(&mut hasher);
        let build = format!("{:016x}", hasher.finish());

        let mut source = String::new();
        for (name, kind, mut bytes) in files {
            if name == "index.html" {
                bytes = String::from_utf8(bytes)?.replace("{build}", &build).into();
            }
            let path = out.join(format!("{name}.gz"));
            let mut encoder = GzEncoder::new(
                fs::File::create(&path)?,
                if is_release {
                    Compression::best()
                } else {
                    Compression::fast()
                },
            );
            encoder.write_all(&bytes)?;
            encoder.finish()?;
            let (smaller, quality) = (
                out.join(format!("{name}.br")),
                if is_release { 11 } else { 1 },
            );
            let mut how = brotli::enc::BrotliEncoderParams {
                quality,
                lgwin: 23,
                ..Default::default()
            };
            if kind == "application/wasm" {
                // Left to itself, Brotli takes the module for text.
                (how.mode, how.lgblock) = (BrotliEncoderMode::BROTLI_FORCE_MSB_PRIOR, 23);
            }
            brotli::BrotliCompress(&mut &bytes[..], &mut fs::File::create(&smaller)?, &how)?;
            source += &format!(
                "({name:?}, {kind:?}, include_bytes!({path:?}), include_bytes!({smaller:?})),"
            );
        }
        Ok((build, source))
    }

    fn compile(workspace: &Path, out: &Path, profile: &str) -> Outcome<PathBuf> {
        // Beside the profile's directory, so that every kind of build of the backend shares one build of the page.
        let shared = out
            .ancestors()
            .find(|directory| directory.file_name().is_some_and(|name| name == "build"))
            .and_then(|build| build.parent()?.parent());
        // With `--target`, the profile's directory is one level further down.
        let backend_target = env::var("TARGET")?;
        let shared = match shared {
            Some(directory) if directory.ends_with(&backend_target) => directory.parent(),
            other => other,
        };
        let directory = shared.unwrap_or(out).join("page");
        let mut cargo = Command::new(env::var("CARGO")?);
        cargo.current_dir(workspace).args([
            "build",
            "--locked",
            "--package",
            "migdeck-frontend",
            "--target",
            TARGET,
            "--profile",
            profile,
        ]);
        // Leptos compiles far faster, and to less code, with its views' types erased.
        cargo
            .arg("--target-dir")
            .arg(&directory)
            .env("CARGO_ENCODED_RUSTFLAGS", "--cfg=erase_components")
            .env_remove("RUSTC_WORKSPACE_WRAPPER");
        if !cargo.status()?.success() {
            return Err(format!(
                "the page did not build. If the target is missing, run `rustup target add {TARGET}`"
            )
            .into());
        }
        Ok(directory
            .join(TARGET)
            .join(profile)
            .join("migdeck_frontend.wasm"))
    }
}
