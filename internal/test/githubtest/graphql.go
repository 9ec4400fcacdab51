package githubtest

import (
	"encoding/json"
	"net/http"
	"strings"
)

const graphQLPath = "/graphql"

// graphQL is no GraphQL server. It knows one query, for the title of the issue $number in $owner/$name, and checks the
// token as the other routes do.
func (s *Server) graphQL(c *call) answer {
	var req struct {
		Query     string
		Variables struct {
			Owner, Name string
			Number      int
		}
	}
	if json.Unmarshal(c.body, &req) != nil {
		return badJSON
	}
	v := req.Variables
	repo, _ := s.reach(c.token, strings.ToLower(v.Owner+"/"+v.Name), "issues", "read")
	if repo == nil || v.Number < 1 || v.Number > len(repo.issues) || !strings.Contains(req.Query, "issue(number: $number)") {
		return answer{http.StatusOK, object{"data": nil, "errors": []object{{"type": "NOT_FOUND", "message": "Could not resolve to an Issue."}}}}
	}
	return answer{http.StatusOK, object{"data": object{"repository": object{"issue": object{"title": repo.issues[v.Number-1]["title"]}}}}}
}
