//! Collects the page's files, and compresses each with gzip and with Brotli.

use std::env;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};

use brotli::enc::BrotliEncoderParams;
use flate2::Compression;
use flate2::write::GzEncoder;

use crate::{EmbeddedPage, Result, wasm};

/// What the page is built from, relative to the workspace.
const INPUTS: [&str; 6] = [
    "frontend/src",
    "frontend/Cargo.toml",
    "shared/src",
    "assets/page",
    "Cargo.toml",
    "Cargo.lock",
];

#[derive(Hash)]
struct PageFile {
    name: &'static str,
    content_type: &'static str,
    bytes: Vec<u8>,
}

impl PageFile {
    fn read(dir: &Path, name: &'static str, content_type: &'static str) -> Result<Self> {
        let path = dir.join(name);
        let bytes = fs::read(&path).map_err(|error| format!("{}: {error}", path.display()))?;
        Ok(Self {
            name,
            content_type,
            bytes,
        })
    }
}

pub fn build(out_dir: &Path) -> Result<EmbeddedPage> {
    let workspace = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?).join("..");
    for input in INPUTS {
        println!(
            "cargo::rerun-if-changed={}",
            workspace.join(input).display()
        );
    }
    let is_release = env::var("PROFILE")? == "release";
    wasm::build(&workspace, out_dir, is_release)?;

    let mut files = read_files(&workspace.join("assets/page"), out_dir)?;
    let mut hasher = DefaultHasher::new();
    files.hash(&mut hasher);
    let build_id = format!("{:016x}", hasher.finish());

    let mut assets = Vec::new();
    for file in &mut files {
        if file.name == "index.html" {
            file.bytes = str::from_utf8(&file.bytes)?
                .replace("{build}", &build_id)
                .into();
        }
        assets.push(embed(file, out_dir, is_release)?);
    }
    Ok(EmbeddedPage { build_id, assets })
}

fn read_files(static_dir: &Path, out_dir: &Path) -> Result<Vec<PageFile>> {
    let mut loader = PageFile::read(out_dir, "page.js", "text/javascript")?;
    // The content security policy allows no inline script, so the loader must start itself.
    loader.bytes.extend(b"\n__wbg_init();\n");
    Ok(vec![
        PageFile::read(static_dir, "index.html", "text/html; charset=utf-8")?,
        PageFile::read(static_dir, "page.css", "text/css")?,
        PageFile::read(static_dir, "icon.svg", "image/svg+xml")?,
        PageFile::read(static_dir, "manifest.json", "application/manifest+json")?,
        PageFile::read(static_dir, "inter.woff2", "font/woff2")?,
        PageFile::read(static_dir, "jetbrains-mono.woff2", "font/woff2")?,
        PageFile::read(static_dir, "jetbrains-mono-bold.woff2", "font/woff2")?,
        PageFile::read(static_dir, "font-licence.txt", "text/plain; charset=utf-8")?,
        loader,
        PageFile::read(out_dir, "page_bg.wasm", "application/wasm")?,
    ])
}

/// Writes the compressed copies of a file, and returns the source of the `Asset` that has them.
/// A debug build compresses quickly, and a release build as well as it can.
fn embed(file: &PageFile, out_dir: &Path, is_release: bool) -> Result<String> {
    let PageFile {
        name,
        content_type,
        bytes,
    } = file;

    let gzip_path = out_dir.join(format!("{name}.gz"));
    let level = if is_release {
        Compression::best()
    } else {
        Compression::fast()
    };
    let mut gzip = GzEncoder::new(File::create(&gzip_path)?, level);
    gzip.write_all(bytes)?;
    gzip.finish()?;

    let brotli_path = out_dir.join(format!("{name}.br"));
    let params = BrotliEncoderParams {
        quality: if is_release { 11 } else { 1 },
        ..BrotliEncoderParams::default()
    };
    brotli::BrotliCompress(
        &mut bytes.as_slice(),
        &mut File::create(&brotli_path)?,
        &params,
    )?;

    Ok(format!(
        "Asset {{ name: {name:?}, content_type: {content_type:?}, \
         gzip: include_bytes!({gzip_path:?}), brotli: include_bytes!({brotli_path:?}) }}"
    ))
}
