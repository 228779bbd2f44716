//! Builds the page, and generates the `page.rs` that `src/api/page.rs` includes to embed it.

#[cfg(feature = "ui")]
#[path = "build/assets.rs"]
mod assets;
#[cfg(feature = "ui")]
#[path = "build/wasm.rs"]
mod wasm;

use std::path::PathBuf;
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// What the binary embeds of the page.
struct EmbeddedPage {
    /// A hash of the page's files.
    build_id: String,
    /// The source of one `Asset { … }` expression for each file.
    assets: Vec<String>,
}

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    #[cfg(feature = "ui")]
    let page = assets::build(&out_dir)?;
    #[cfg(not(feature = "ui"))]
    let page = EmbeddedPage {
        build_id: "none".into(),
        assets: Vec::new(),
    };
    let source = format!(
        "pub const BUILD: &str = {:?};\nconst ASSETS: &[Asset] = &[{}];\n",
        page.build_id,
        page.assets.join(", ")
    );
    Ok(fs::write(out_dir.join("page.rs"), source)?)
}
