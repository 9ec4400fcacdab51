package githubtest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
)

// reach returns the repository if the token has the permission on it. A private repository
// outside the token looks as if it did not exist.
func (s *Server) reach(token *Token, name, permission, level string) (*repository, answer) {
	switch repo := s.repositories[name]; {
	case repo == nil || !slices.Contains(token.Repositories, name):
		return nil, notFound
	case rank(token.Permissions[permission]) < rank(level):
		return nil, notAllowed
	default:
		return repo, answer{}
	}
}

func needs(permission, level string, handle func(*Server, *call, *repository) answer) func(*Server, *call) answer {
	return func(s *Server, c *call) answer {
		if moved := s.repositories[s.moved[c.repository()]]; moved != nil && s.repositories[c.repository()] == nil {
			return s.redirect(c, moved)
		}
		repo, refusal := s.reach(c.token, c.repository(), permission, level)
		if repo == nil {
			return refusal
		}
		return handle(s, c, repo)
	}
}

// AddIssue opens an issue in a repository, named in lower case, and returns its number.
func (s *Server) AddIssue(repository, title, body string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	repo := s.repositories[repository]
	s.addIssue(repo, title, body)
	return len(repo.issues)
}

func (s *Server) addIssue(repo *repository, title, body string) object {
	number := len(repo.issues) + 1
	url := fmt.Sprintf("%s/repos/%s/issues/%d", s.URL, repo.fullName, number)
	issue := s.entity(s.newID(), url, object{
		"number": number, "title": title, "body": body, "state": "open", "locked": false, "comments": 0, "labels": []string{},
		"user": s.userJSON("stand-in[bot]"), "assignee": nil, "milestone": nil, "closed_at": nil,
	}, "comments events labels repository")
	repo.issues = append(repo.issues, issue)
	return issue
}

func (s *Server) getRepository(_ *call, repo *repository) answer {
	return answer{http.StatusOK, s.repositoryJSON(repo)}
}

func (s *Server) listIssues(c *call, repo *repository) answer {
	newestFirst := append([]object{}, repo.issues...)
	slices.Reverse(newestFirst)
	s.linkPages(c, repo, len(newestFirst), true)
	return answer{http.StatusOK, page(c, newestFirst)}
}

func (s *Server) createIssue(c *call, repo *repository) answer {
	var req struct{ Title, Body string }
	if json.Unmarshal(c.body, &req) != nil {
		return badJSON
	}
	if req.Title == "" {
		return failure(http.StatusUnprocessableEntity, `"title" wasn't supplied.`)
	}
	return answer{http.StatusCreated, s.addIssue(repo, req.Title, req.Body)}
}

func (c *call) issue(repo *repository) object {
	n, err := strconv.Atoi(c.PathValue("issue_number"))
	if err != nil || n < 1 || n > len(repo.issues) {
		return nil
	}
	return repo.issues[n-1]
}

func (s *Server) getIssue(c *call, repo *repository) answer {
	if issue := c.issue(repo); issue != nil {
		return answer{http.StatusOK, issue}
	}
	return notFound
}

func (s *Server) updateIssue(c *call, repo *repository) answer {
	var changes object
	issue := c.issue(repo)
	switch {
	case issue == nil:
		return notFound
	case json.Unmarshal(c.body, &changes) != nil:
		return badJSON
	}
	for _, name := range []string{"title", "body", "state"} {
		if value, given := changes[name]; given {
			issue[name] = value
		}
	}
	return answer{http.StatusOK, issue}
}

// Comments returns the comments on an issue of a repository, named in lower case.
func (s *Server) Comments(repository string, issue int) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.repositories[repository].comments[issue])
}

func (s *Server) createComment(c *call, repo *repository) answer {
	var req struct{ Body string }
	issue := c.issue(repo)
	switch {
	case issue == nil:
		return notFound
	case json.Unmarshal(c.body, &req) != nil:
		return badJSON
	case req.Body == "":
		return failure(http.StatusUnprocessableEntity, `"body" wasn't supplied.`)
	}
	issue["comments"] = issue["comments"].(int) + 1
	repo.comments[issue["number"].(int)] = append(repo.comments[issue["number"].(int)], req.Body)
	return answer{http.StatusCreated, s.commentJSON(repo, issue, req.Body)}
}

func (s *Server) listComments(c *call, repo *repository) answer {
	issue := c.issue(repo)
	if issue == nil {
		return notFound
	}
	comments := []object{}
	for _, body := range repo.comments[issue["number"].(int)] {
		comments = append(comments, s.commentJSON(repo, issue, body))
	}
	s.linkPages(c, repo, len(comments), false)
	return answer{http.StatusOK, page(c, comments)}
}

func (s *Server) commentJSON(repo *repository, issue object, body string) object {
	id := s.newID()
	return s.entity(id, fmt.Sprintf("%s/repos/%s/issues/comments/%d", s.URL, repo.fullName, id),
		object{"body": body, "issue_url": issue["url"], "user": s.userJSON("stand-in[bot]")}, "")
}
