//! Version 1 of the ABI. Only the `plugin!` macro calls this.

use crate::{Description, Error, Facts, File, Json, Report};

#[link(wasm_import_module = "sluice_v1")]
unsafe extern "C" {
    fn read(item: u32, ptr: *mut u8, cap: usize) -> usize;
    fn reply(ptr: *const u8, len: usize);
    #[link_name = "log"]
    fn host_log(ptr: *const u8, len: usize);
}

#[derive(Clone, Copy)]
enum Item {
    File = 0,
    Source = 1,
    Settings = 2,
    Facts = 3,
}

pub fn describe(description: &Description) {
    send(&description.to_json());
}

pub fn analyze(description: &Description, analyze: fn(&File, &mut Report) -> Result<(), Error>) {
    // A panic reaches the host as a bare trap, so its message goes to the log first.
    std::panic::set_hook(Box::new(|panic| log_line(&panic.to_string())));

    let header = json(Item::File);
    let file = File {
        path: header["path"].as_str().unwrap_or_default().into(),
        language: header["language"].as_str().unwrap_or_default().into(),
        entry: header["entry"].as_bool().unwrap_or_default(),
        source: bytes(Item::Source),
        settings: json(Item::Settings),
        facts: if description.needs_facts { Facts::from(&json(Item::Facts)) } else { Facts::default() },
    };
    let mut report = Report::default();
    let error = analyze(&file, &mut report).err();
    send(&report.to_json(error.as_ref()));
}

pub(crate) fn log_line(message: &str) {
    // SAFETY: the host only reads the given range.
    unsafe { host_log(message.as_ptr(), message.len()) }
}

fn send(json: &str) {
    // SAFETY: the host only reads the given range.
    unsafe { reply(json.as_ptr(), json.len()) }
}

fn bytes(item: Item) -> Vec<u8> {
    // SAFETY: the host writes at most `cap` bytes, and only when the whole item fits.
    unsafe {
        let mut buffer = vec![0; read(item as u32, std::ptr::null_mut(), 0)];
        read(item as u32, buffer.as_mut_ptr(), buffer.len());
        buffer
    }
}

fn json(item: Item) -> Json {
    let bytes = bytes(item);
    if bytes.is_empty() {
        return Json::Null;
    }
    Json::parse(&String::from_utf8_lossy(&bytes)).expect("the host sends JSON nested at most 128 deep")
}
