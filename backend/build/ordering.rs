//! Puts a WebAssembly module's functions in the order of their code. Copies of one generic function then lie side by
//! side, where they compress better.

use std::convert::Infallible;

use wasm_encoder::reencode::{Error, Reencode};
use wasm_encoder::{CodeSection, FunctionSection, Module};
use wasmparser::{CodeSectionReader, FunctionSectionReader, Parser, Payload, TypeRef};

struct Ordering {
    /// The old positions of the module's own functions, in their new order.
    order: Vec<usize>,
    /// By old index. The imported functions come first, and stay.
    new_index: Vec<u32>,
}

pub fn reorder(wasm: &[u8]) -> Result<Vec<u8>, Error> {
    let (mut imported, mut bodies) = (0, Vec::new());
    for payload in Parser::new(0).parse_all(wasm) {
        match payload? {
            Payload::ImportSection(section) => {
                for import in section.into_imports() {
                    imported += usize::from(matches!(import?.ty, TypeRef::Func(_)));
                }
            }
            Payload::CodeSectionEntry(body) => bodies.push(body.as_bytes()),
            _ => {}
        }
    }
    let mut order = Vec::from_iter(0..bodies.len());
    order.sort_by_key(|&old| bodies[old]);
    let mut new_index = Vec::from_iter(0..(imported + order.len()) as u32);
    order
        .iter()
        .enumerate()
        .for_each(|(new, old)| new_index[imported + old] = (imported + new) as u32);

    let mut module = Module::new();
    Ordering { order, new_index }.parse_core_module(&mut module, Parser::new(0), wasm)?;
    Ok(module.finish())
}

impl Reencode for Ordering {
    type Error = Infallible;

    fn function_index(&mut self, old: u32) -> Result<u32, Error> {
        Ok(self.new_index[old as usize])
    }

    fn parse_function_section(
        &mut self,
        new: &mut FunctionSection,
        old: FunctionSectionReader<'_>,
    ) -> Result<(), Error> {
        let types = old.into_iter().collect::<Result<Vec<_>, _>>()?;
        self.order
            .iter()
            .for_each(|&at| _ = new.function(types[at]));
        Ok(())
    }

    fn parse_code_section(
        &mut self,
        new: &mut CodeSection,
        old: CodeSectionReader<'_>,
    ) -> Result<(), Error> {
        let bodies = old.into_iter().collect::<Result<Vec<_>, _>>()?;
        self.order
            .clone()
            .into_iter()
            .try_for_each(|at| self.parse_function_body(new, bodies[at].clone()))
    }
}
