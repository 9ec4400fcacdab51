package config

import (
	"cmp"
	"slices"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

// Approvals says who decides the calls that the policy marks @approval.
type Approvals struct {
	Approvers  []Approver    `yaml:"approvers" doc:"Who may approve what; every admin, by default."`
	Timeout    time.Duration `yaml:"timeout" doc:"How long a request waits for a decision, and a yes for its use; 10m by default."`
	MaxPending int           `yaml:"max_pending" doc:"Requests that one agent may have waiting for one principal; 5 by default."`
	MaxPerHour int           `yaml:"max_per_hour" doc:"Requests that one agent may make in an hour; 60 by default."`
}

// Approver lets some people decide some actions.
type Approver struct {
	Who     []string `yaml:"who" doc:"Names and groups from admin providers, such as ops:oncall."`
	Actions []string `yaml:"actions" doc:"The actions that they may decide; all by default."`
}

// Validate checks the section and fills in its defaults.
func (a *Approvals) Validate() error {
	a.Timeout, a.MaxPending, a.MaxPerHour = cmp.Or(a.Timeout, 10*time.Minute), cmp.Or(a.MaxPending, 5), cmp.Or(a.MaxPerHour, 60)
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

// MayAdminister reports whether someone from an admin provider may read everything, and revoke.
func (c *Config) MayAdminister(who binding.Identity) bool {
	if c.Admins != nil {
		return isAmong(who, c.Admins)
	}
	return !slices.ContainsFunc(c.Approvals.Approvers, func(a Approver) bool { return isAmong(who, a.Who) })
}

// MayApprove reports whether someone from an admin provider may decide requests for
// an action, or for any action if that is "".
func (c *Config) MayApprove(who binding.Identity, action string) bool {
	if c.Approvals.Approvers == nil {
		return c.MayAdminister(who)
	}
	return slices.ContainsFunc(c.Approvals.Approvers, func(a Approver) bool {
		return isAmong(who, a.Who) && (action == "" || a.Actions == nil || slices.Contains(a.Actions, action))
	})
}

func isAmong(who binding.Identity, names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return name == who.Name || slices.Contains(who.Groups, name) })
}
