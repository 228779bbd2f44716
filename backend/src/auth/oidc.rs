//! Single sign-on: OpenID Connect's authorization code flow, with PKCE.

use std::error::Error;
use std::time::{Duration, Instant};

use migdeck_shared::api::{Actor, GroupRole};
use migdeck_shared::{Code, Problem, text};
use openidconnect::core::{
    CoreAuthenticationFlow, CoreClient, CoreGenderClaim, CoreJweContentEncryptionAlgorithm,
    CoreJwsSigningAlgorithm, CoreProviderMetadata,
};
use openidconnect::url::form_urlencoded;
use openidconnect::{
    AdditionalClaims, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet,
    EndpointNotSet, EndpointSet, HttpRequest, HttpResponse, IdToken, IssuerUrl, Nonce,
    OAuth2TokenResponse, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, Scope, TokenResponse,
    UserInfoClaims,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::unauthenticated;

const PROVIDER_TIMEOUT: Duration = Duration::from_secs(10);
/// Anyone can start a sign-in, and must not be able to make migdeck flood the provider.
const DISCOVERY_LASTS: Duration = Duration::from_secs(10);

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;

#[derive(Clone, Debug)]
pub struct OidcSettings {
    pub issuer: IssuerUrl,
    pub client_id: String,
    /// Its `Debug` hides it.
    pub client_secret: Option<ClientSecret>,
    /// Beside `openid`.
    pub scopes: Vec<String>,
    /// A claim's name, or a path with dots into one.
    pub groups_claim: String,
    pub roles: Vec<GroupRole>,
}

pub struct Oidc {
    pub settings: OidcSettings,
    discovered: Mutex<Option<(Instant, Result<CoreProviderMetadata, Problem>)>>,
}

/// What the browser keeps in a cookie while it is at the provider, so that the daemon keeps nothing for strangers.
#[derive(Serialize, Deserialize)]
struct Departure {
    state: CsrfToken,
    nonce: Nonce,
    verifier: PkceCodeVerifier,
    return_to: RedirectUrl,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Extra {
    #[serde(flatten)]
    claims: Map<String, Value>,
}

impl AdditionalClaims for Extra {}

impl Oidc {
    /// The provider is first asked at a sign-in, so one that is down never holds up the daemon.
    pub fn new(settings: OidcSettings) -> Self {
        Self {
            settings,
            discovered: Mutex::default(),
        }
    }

    /// Where to send the browser, and the cookie that it must come back with.
    pub fn begin(&self, return_to: String) -> Result<(String, String), Problem> {
        let return_to = RedirectUrl::new(return_to).map_err(|cause| failed(&cause))?;
        let (client, (challenge, verifier)) = (
            self.client(&return_to)?,
            PkceCodeChallenge::new_random_sha256(),
        );
        let (url, state, nonce) = client
            .authorize_url(
                CoreAuthenticationFlow::AuthorizationCode,
                CsrfToken::new_random,
                Nonce::new_random,
            )
            .add_scopes(self.settings.scopes.iter().cloned().map(Scope::new))
            .set_pkce_challenge(challenge)
            .url();
        let departure = serde_json::to_vec(&Departure {
            state,
            nonce,
            verifier,
            return_to,
        })
        .map_err(Problem::internal)?;
        Ok((url.into(), hex::encode(departure)))
    }

    /// Fills in the name and the role, and gives the provider's id of that person.
    pub(super) fn finish(
        &self,
        query: &str,
        departure: Option<&str>,
        who: &mut Actor,
    ) -> Result<String, Problem> {
        let given = |name: &str| {
            form_urlencoded::parse(query.as_bytes())
                .find(|(key, _)| key == name)
                .map(|(_, value)| value.into_owned())
        };
        let departure = departure.and_then(|cookie| {
            serde_json::from_slice::<Departure>(&hex::decode(cookie).ok()?).ok()
        });
        let departure =
            departure.filter(|departure| given("state").as_ref() == Some(departure.state.secret()));
        let departure = departure.ok_or_else(|| {
            unauthenticated(
                "This sign-in was not begun in this browser, or took too long.",
                "Begin it again.",
            )
        })?;
        let code = given("code").ok_or_else(|| {
            let words = given("error_description")
                .or(given("error"))
                .unwrap_or_default();
            Problem::new(
                Code::Provider,
                format!("The provider turned the sign-in down: {words}."),
                "Ask whoever runs it.",
            )
        })?;

        let client = self.client(&departure.return_to)?;
        let request = client
            .exchange_code(AuthorizationCode::new(code))
            .map_err(|cause| failed(&cause))?;
        let tokens = request
            .set_pkce_verifier(departure.verifier)
            .request(&http)
            .map_err(|cause| failed(&cause))?;
        let id_token: IdToken<
            Extra,
            CoreGenderClaim,
            CoreJweContentEncryptionAlgorithm,
            CoreJwsSigningAlgorithm,
        > = tokens
            .id_token()
            .map(ToString::to_string)
            .unwrap_or_default()
            .parse()
            .map_err(|cause| failed(&cause))?;
        let verified = id_token
            .claims(&client.id_token_verifier(), &departure.nonce)
            .map_err(|cause| failed(&cause))?;

        let (subject, mut claims) = (
            verified.subject(),
            serde_json::to_value(verified).map_err(Problem::internal)?,
        );
        // Many providers keep the ID token small, and give the rest only when asked.
        if self.groups(&claims).is_none()
            && let Ok(request) =
                client.user_info(tokens.access_token().clone(), Some(subject.clone()))
        {
            let info: UserInfoClaims<Extra, CoreGenderClaim> =
                request.request(&http).map_err(|cause| failed(&cause))?;
            if let (Some(claims), Ok(Value::Object(more))) =
                (claims.as_object_mut(), serde_json::to_value(info))
            {
                claims.extend(more);
            }
        }
        let name = ["preferred_username", "email"].iter().find_map(|claim| {
            claims[claim]
                .as_str()
                .filter(|name| !name.trim().is_empty())
        });
        who.name = format!("{:.64}", name.unwrap_or(subject));
        let groups = self.groups(&claims).unwrap_or_default();
        who.role = GroupRole::highest(&self.settings.roles, |group| groups.contains(&group))
            .ok_or_else(|| {
                let has = if groups.is_empty() {
                    "nothing".into()
                } else {
                    text::list(&groups, "and")
                };
                let message = format!(
                    "No group of {} has a role in migdeck. The claim {} has {has}.",
                    who.name, self.settings.groups_claim
                );
                Problem::new(
                    Code::Forbidden,
                    message,
                    "Check the daemon's oidc-roles, oidc-scopes and oidc-groups-claim.",
                )
            })?;
        Ok(format!("{:.255}", subject.as_str()))
    }

    fn groups<'a>(&self, claims: &'a Value) -> Option<Vec<&'a str>> {
        let name = &self.settings.groups_claim;
        match claims.get(name).or_else(|| {
            name.split('.')
                .try_fold(claims, |value, key| value.get(key))
        })? {
            Value::Array(groups) => Some(groups.iter().filter_map(Value::as_str).collect()),
            only => Some(vec![only.as_str()?]),
        }
    }

    fn client(&self, return_to: &RedirectUrl) -> Result<Client, Problem> {
        let mut discovered = self.discovered.lock();
        discovered.take_if(|(at, _)| at.elapsed() > DISCOVERY_LASTS);
        let (_, metadata) = discovered.get_or_insert_with(|| {
            let metadata = CoreProviderMetadata::discover(&self.settings.issuer, &http)
                .map_err(|cause| failed(&cause));
            (
                Instant::now(),
                metadata
                    .inspect_err(|problem| tracing::warn!("{}", text::plain(&problem.to_string()))),
            )
        });
        let (id, secret) = (
            ClientId::new(self.settings.client_id.clone()),
            self.settings.client_secret.clone(),
        );
        Ok(
            CoreClient::from_provider_metadata(metadata.clone()?, id, secret)
                .set_redirect_uri(return_to.clone()),
        )
    }
}

fn http(request: HttpRequest) -> Result<HttpResponse, reqwest::Error> {
    let client = reqwest::blocking::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .timeout(PROVIDER_TIMEOUT)
        .build()?;
    let answer = client.execute(request.try_into()?)?;
    let (status, headers) = (answer.status(), answer.headers().clone());
    let mut response = HttpResponse::new(answer.bytes()?.into());
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    Ok(response)
}

fn failed(cause: &(dyn Error + 'static)) -> Problem {
    let causes: Vec<String> = std::iter::successors(Some(cause), |&cause| cause.source())
        .map(ToString::to_string)
        .collect();
    let remedy =
        "Check that the provider is up, and the daemon's oidc-issuer, client id and client secret.";
    Problem::new(
        Code::Provider,
        format!("Single sign-on failed: {}.", causes.join(": ")),
        remedy,
    )
}
