//! The API server's answer to a write, and what scenarios assert about it.

use serde_json::Value;

use crate::Json;
use crate::host::Response;

#[derive(Debug)]
#[must_use = "assert something about the reply"]
pub struct Reply {
    /// The HTTP status, or 0 if there was no answer.
    pub code: u16,
    /// The stored object, or a Status.
    pub body: Value,
    /// Admission warnings.
    pub warnings: Vec<String>,
}

impl From<Response> for Reply {
    fn from(response: Response) -> Self {
        // A header reads `299 - "text"`, quoted much as JSON is.
        let unquote = |header: &http::HeaderValue| {
            let header = String::from_utf8_lossy(header.as_bytes());
            let quoted = header.trim_start_matches("299 - ");
            serde_json::from_str(quoted).unwrap_or_else(|_| quoted.to_owned())
        };
        Self {
            code: response.code,
            warnings: response.headers.get_all("warning").iter().map(unquote).collect(),
            body: serde_json::from_str(&response.body)
                .unwrap_or_else(|_| serde_json::json!({"message": response.body})),
        }
    }
}

impl Reply {
    pub fn is_ok(&self) -> bool {
        (200..300).contains(&self.code)
    }

    /// Why the write failed.
    pub fn message(&self) -> &str {
        self.body["message"].text()
    }

    /// The guard's own words in a denial, or else in its first warning.
    pub fn verdict(&self) -> Option<&str> {
        let mut texts = [self.message()].into_iter().chain(self.warnings.iter().map(String::as_str));
        texts.find_map(|text| Some(&text[text.find("kube-belay: ")?..]))
    }

    /// Whether the guard denied the write, as a hold or a refusal.
    pub fn is_denied(&self) -> bool {
        !self.is_ok() && self.message().contains("kube-belay: ")
    }

    /// The write was stored, with or without warnings. Returns the object.
    #[track_caller]
    pub fn assert_ok(self) -> Value {
        assert!(self.is_ok(), "expected success, but got {}: {}", self.code, self.message());
        self.body
    }

    /// The write was stored, and the guard had nothing to say. Returns the object.
    #[track_caller]
    pub fn assert_allowed(self) -> Value {
        assert!(self.verdict().is_none(), "expected a plain allow, but got {}: {:?}", self.code, self.verdict());
        self.assert_ok()
    }

    /// Like the other assertions on a verdict, returns the guard's message.
    #[track_caller]
    pub fn assert_held(self, reason: &str) -> String {
        self.assert_verdict(false, &format!("hold ({reason})"))
    }

    #[track_caller]
    pub fn assert_refused(self, reason: &str) -> String {
        self.assert_verdict(false, &format!("refuse ({reason})"))
    }

    #[track_caller]
    pub fn assert_warned(self, reason: &str) -> String {
        self.assert_verdict(true, &format!("warn ({reason})"))
    }

    #[track_caller]
    pub fn assert_caught(self, reason: &str) -> String {
        self.assert_verdict(true, &format!("catch ({reason})"))
    }

    /// Audit mode let the write through, and said that it would `verdict` ("hold", "refuse"...) it.
    #[track_caller]
    pub fn assert_audited(self, verdict: &str, reason: &str) -> String {
        self.assert_verdict(true, &format!("audit: would {verdict} ({reason})"))
    }

    /// The write was `stored` or not, and the denial or a warning has `kube-belay: {opening}`.
    #[track_caller]
    pub fn assert_verdict(self, stored: bool, opening: &str) -> String {
        let opening = format!("kube-belay: {opening}");
        let texts = if self.is_ok() { self.warnings.clone() } else { vec![self.message().to_owned()] };
        match texts.iter().find_map(|text| Some(&text[text.find(&opening)?..])) {
            Some(message) if self.is_ok() == stored => message.to_owned(),
            _ => panic!("expected `{opening}`, but got {}: {texts:?}", self.code),
        }
    }
}
