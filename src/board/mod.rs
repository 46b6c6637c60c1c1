//! A read-only web page of the record, for this machine's user alone.

mod card;
mod chart;
mod diff;
mod filter;
mod overview;
mod page;
mod problems;
mod routine;
mod run;
mod sent;
mod shared;
mod step;
mod teams;

use crate::cluster::Link;
use crate::error::{Error, Result, failed};
use crate::report::remote::SharedView;
use crate::sessions;
use crate::settings::Settings;
use crate::settings::home::Home;
use crate::settings::project::Project;
use crate::store::Store;
use crate::store::presence::Presence;
use crate::sys::serve::{self, HttpRequest, HttpResponse};
use crate::text;
use crate::text::time::DAY;
use page::Page;
use std::cell::RefCell;
use std::rc::Rc;
use tokio::net::TcpListener;

/// The Content-Security-Policy. It allows no inline code, and nothing from another origin.
const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src \
                      'self'; img-src 'self'; base-uri 'none'; form-action 'self'; \
                      frame-ancestors 'none'";

pub struct Board {
    home: Home,
    current: Project,
    store: Rc<Store>,
    link: Link,
    port: u16,
    token: String,
    /// The reader of coding agents' logs. `None` without `--sessions`.
    sessions: Option<RefCell<sessions::SessionReader>>,
}

impl Board {
    pub async fn bind(
        home: Home,
        current: Project,
        store: Rc<Store>,
        port: u16,
    ) -> Result<(Self, TcpListener)> {
        let unusable =
            |error| failed!("cannot listen on 127.0.0.1:{port}: {error}; choose another --port");
        let listener = TcpListener::bind(("127.0.0.1", port))
            .await
            .map_err(unusable)?;
        Ok((
            Self {
                link: Link::new(&home, &Settings::for_viewing(&home)?),
                home,
                current,
                store,
                port: listener.local_addr().map_err(unusable)?.port(),
                token: crate::sys::random::token()?,
                sessions: None,
            },
            listener,
        ))
    }

    pub fn show_sessions(&mut self) {
        self.sessions = Some(RefCell::default());
    }

    /// Returns the board's address. The token is in the path because a cookie would also be sent to
    /// every other server on this host.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/{}/", self.port, self.token)
    }

    pub async fn serve(self, listener: TcpListener) {
        let board = Rc::new(self);
        serve::serve(listener, move |request| {
            let board = board.clone();
            async move {
                let mut response = board.answer(&request).await;
                for (name, value) in [
                    ("content-security-policy", POLICY),
                    ("x-content-type-options", "nosniff"),
                    ("referrer-policy", "no-referrer"),
                    ("cache-control", "no-store"),
                ] {
                    serve::set_header(&mut response, name, value);
                }
                response
            }
        })
        .await;
    }

    async fn answer(&self, request: &HttpRequest) -> HttpResponse {
        let refuse =
            |status, why: &'static str| serve::respond(status, "text/plain; charset=utf-8", why);
        // This guards against DNS rebinding: another site can point its name at 127.0.0.1, but
        // cannot change the Host header that the browser sends.
        let host = serve::header(request.headers(), "host").unwrap_or_default();
        if !["127.0.0.1", "localhost", "[::1]"].contains(
            &host
                .rsplit_once(':')
                .filter(|(_, port)| port.parse::<u16>().is_ok())
                .map_or(host, |(name, _)| name),
        ) {
            return refuse(403, "The board answers only to 127.0.0.1 and localhost.\n");
        }
        let segments = serve::segments(request.uri().path());
        let segments: Vec<&str> = segments.iter().map(String::as_str).collect();
        let Some((_, route)) = segments
            .split_first()
            .filter(|(token, _)| text::same_secret(token.as_bytes(), self.token.as_bytes()))
        else {
            return refuse(403, "Open the whole address that `apx board` printed.\n");
        };
        if request.method() != "GET" && request.method() != "HEAD" {
            return refuse(405, "The board changes nothing.\n");
        }
        match route {
            ["style.css"] => {
                serve::respond(200, "text/css; charset=utf-8", include_str!("style.css"))
            }
            ["live.js"] => serve::respond(
                200,
                "text/javascript; charset=utf-8",
                include_str!("live.js"),
            ),
            ["icon.svg"] => serve::respond(200, "image/svg+xml", include_str!("icon.svg")),
            _ => {
                let base = format!("/{}", self.token);
                let (status, html) = match self
                    .render(&base, route, request.uri().query().unwrap_or_default())
                    .await
                {
                    Ok(html) => (200, html),
                    Err(error) => (
                        if matches!(error, Error::Invalid(_)) {
                            404
                        } else {
                            500
                        },
                        page::failure(&base, &error.to_string()),
                    ),
                };
                serve::respond(status, "text/html; charset=utf-8", html.into_string())
            }
        }
    }

    async fn render(&self, base: &str, route: &[&str], query: &str) -> Result<maud::Markup> {
        let db = self.store.read();
        let settings = Settings::for_viewing(&self.home)?;
        let query = filter::Query::parse(query);
        let mut shared = SharedView::Alone;
        if settings.cluster().is_ok() && !matches!(route, ["runs", ..] | ["sent"]) {
            self.link.follow(&self.home, &settings);
            shared = self
                .link
                .survey(db, &settings, &db.projects(&self.home)?)
                .await;
        }
        let now = crate::sys::clock::now();
        let page = Page {
            base,
            home: &self.home,
            current: Some(&self.current),
            db,
            now,
            daemon: Presence::find(db)?,
            zone: settings.zone(),
            settings: &settings,
            shared: &shared,
        };
        let unknown = || Error::Invalid("there is no such page".into());
        let reader = if route.is_empty() {
            self.sessions.as_ref()
        } else {
            None
        };
        let teams =
            reader.map(|reader| reader.borrow_mut().look(now - DAY, None, &settings.config));
        db.snapshot(|| match route {
            [] => overview::render(&page, &query, teams),
            ["routines", project, name] => routine::render(&page, project, name, &query),
            ["runs", id] => run::render(&page, id.parse().map_err(|_| unknown())?),
            ["runs", id, "files", file] => {
                diff::render(&page, id.parse().map_err(|_| unknown())?, file)
            }
            ["problems"] => problems::render(&page, &query),
            ["sent"] => sent::render(&page),
            _ => Err(unknown()),
        })
    }
}
