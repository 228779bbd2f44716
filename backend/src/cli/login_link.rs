//! `migdeck login-link`.

use migdeck_shared::{Problem, text};
use serde_json::json;

use super::Context;
use crate::auth::{LINK_LIFETIME_HOURS, accounts};
use crate::config;
use crate::output::{json, remark, say};

pub fn run(context: &Context) -> Result<(), Problem> {
    let page_url = config::page_url(&context.store, &context.settings)?;
    let path = context.auth().login_link(accounts::this_user())?;
    let link = format!("{page_url}{path}");
    if context.as_json {
        json(&json!({ "link": link }));
    } else {
        say(link);
        remark(format_args!(
            "The link signs you in with the admin role. It works once, and expires in {}.",
            text::count(LINK_LIFETIME_HOURS as usize, "hour")
        ));
    }
    Ok(())
}
