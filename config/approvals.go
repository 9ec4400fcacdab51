package config

import (
	"cmp"
	"slices"
	"time"

	"github.com/jitissuer/jit-issuer/internal/setting"
)

// approvalsSection says who decides the calls that the policy marks @approval.
type approvalsSection struct {
	Approvers  []approverEntry `yaml:"approvers" doc:"Who may approve what; every admin, by default."`
	Timeout    time.Duration   `yaml:"timeout" doc:"How long a request waits for a decision, and a yes for its use, for consent too; 10m by default."`
	MaxPending int             `yaml:"max_pending" doc:"Requests that one agent may have waiting for one principal; 5 by default."`
	MaxPerHour int             `yaml:"max_per_hour" doc:"Requests that one agent may make in an hour; 60 by default."`
	Webhook    Webhook         `yaml:"webhook" doc:"Where to announce each new request."`
}

// Webhook tells a service or a chat channel of each new request. The zero Webhook is off.
type Webhook struct {
	URL            string       `yaml:"url" doc:"The receiver's address, if that is no secret."`
	URLFile        setting.File `yaml:"url_file" doc:"A file with the receiver's address, in place of url."`
	Format         string       `yaml:"format" doc:"json (the default) or slack."`
	SecretFile     setting.File `yaml:"secret_file" doc:"A file with the signing key: whsec_ and 24 to 64 bytes in base64. Only slack may go without."`
	CAFile         setting.File `yaml:"ca_file" doc:"The certificates to trust for the receiver, instead of the system's."`
	AllowPlainHTTP bool         `yaml:"allow_plain_http" doc:"Allow an http address off loopback."`
}

// Validate checks the section and fills in its defaults.
func (w *Webhook) Validate() error {
	if *w == (Webhook{}) {
		return nil
	}
	formats := []string{"json", "slack"}
	w.Format = cmp.Or(w.Format, "json")
	switch {
	case (w.URL == "") == (w.URLFile == ""):
		return setting.Errorf("url", "give either url, or url_file for an address that is a secret")
	case !slices.Contains(formats, w.Format):
		return setting.Errorf("format", "is not a format; %s", setting.Suggest(w.Format, formats))
	case w.SecretFile == "" && w.Format != "slack":
		return setting.Errorf("secret_file", "is missing; make one with: echo whsec_$(openssl rand -base64 32) > webhook-secret")
	case w.URL != "":
		return setting.CheckURL("url", w.URL, w.AllowPlainHTTP)
	}
	return nil
}

// approverEntry lets some people decide some actions.
type approverEntry struct {
	Who     []string `yaml:"who" doc:"People and groups from admin providers, such as ops:carol and group:ops:oncall."`
	Actions []string `yaml:"actions" doc:"The actions that they may decide; all by default."`
}

// Validate refuses an entry that would let nobody decide anything.
func (a *approverEntry) Validate() error {
	switch {
	case len(a.Who) == 0:
		return setting.Errorf("who", "names nobody; write people or groups, such as ops:carol and group:ops:oncall")
	case a.Actions != nil && len(a.Actions) == 0:
		return setting.Errorf("actions", "is empty; name some, or remove the key for all")
	}
	return nil
}

// Validate checks the section.
func (a *approvalsSection) Validate() error {
	switch {
	case a.Timeout < time.Second || a.Timeout > 24*time.Hour:
		return setting.Errorf("timeout", "%v is out of range; write 1s to 24h", a.Timeout)
	case a.MaxPending < 1:
		return setting.Errorf("max_pending", "must be 1 or more")
	case a.MaxPerHour < 1:
		return setting.Errorf("max_per_hour", "must be 1 or more")
	}
	return nil
}
