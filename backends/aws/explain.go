package aws

import (
	"encoding/json"
	"time"
)

// SessionPolicy returns the document that STS would be sent, for what Render
// returned and a lease that expires at that time.
func (g *roleGrant) SessionPolicy(effective json.RawMessage, expires time.Time) (json.RawMessage, error) {
	var grant rendered
	if err := json.Unmarshal(effective, &grant); err != nil {
		return nil, err
	}
	text, err := g.config.sessionPolicy(grant.Statements, expires.Add(time.Second-1).Truncate(time.Second))
	return json.RawMessage(text), err
}
