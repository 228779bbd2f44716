//! Exporting and applying the site file.

use migdeck_shared::Problem;
use migdeck_shared::api::{Actor, SiteChanged, SiteExport, SiteRequest};

use super::{Attempt, LeaseService, presets};
use crate::site_file::SiteFile;

impl LeaseService {
    pub fn export_site(&self) -> Result<SiteExport, Problem> {
        let text = self.manager.export_site()?.to_text()?;
        Ok(SiteExport { text })
    }

    pub fn apply_site(&self, actor: &Actor, request: &SiteRequest) -> Result<SiteChanged, Problem> {
        let refuse = |problem| {
            let attempt = Attempt::new(actor, "Applying a site file");
            self.audit.refuse(attempt, problem)
        };
        actor.role.may_manage_capacity().map_err(refuse)?;
        self.try_apply_site(actor, request).map_err(|problem| {
            let problem = problem.about(format!("{:.200}", request.file));
            if request.dry_run {
                problem
            } else {
                refuse(problem)
            }
        })
    }

    fn try_apply_site(&self, actor: &Actor, request: &SiteRequest) -> Result<SiteChanged, Problem> {
        let file = SiteFile::parse(&request.text)?;
        for preset in file.presets()?.iter().flatten() {
            let key = format!("presets.{:.100}", preset.name);
            presets::validate(preset).map_err(|problem| problem.about(key))?;
        }
        self.manager.apply_site(actor, &file, request.dry_run)
    }
}
