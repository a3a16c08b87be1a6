package spec

import (
	"errors"
	"regexp"
	"slices"
	"strings"
)

// A Repository is one that git may fetch over HTTPS.
type Repository struct {
	Origin string `json:"origin"`

	// Path has neither a slash before it nor .git after it.
	Path string `json:"path"`
	Push bool   `json:"push"`
}

// An Author is who makes the guest's commits.
type Author struct {
	Name  string `json:"name"`
	Email string `json:"email"`
}

// NoAuthor makes the commits of a user whose git has no name or email.
var NoAuthor = Author{Name: "Quoll", Email: "quoll@quoll.invalid"}

// String returns the repository as --git takes it.
func (r Repository) String() string {
	text := strings.TrimSuffix(r.Origin, ":443") + "/" + r.Path
	if r.Push {
		text += ":push"
	}
	return text
}

var (
	sshRemote      = regexp.MustCompile(`^(?:ssh://(?:[\w.-]+@)?([^/:@]+)(?::\d+)?/|[\w.-]+@([^/:@]+):/?)`)
	repositoryPath = regexp.MustCompile(`^[\w.~-]+(/[\w.~-]+)*$`)
)

// parseRepository also takes a remote's URL. It never quotes that, since one may hold a token.
func parseRepository(text string) (r Repository, err error) {
	text, r.Push = strings.CutSuffix(strings.TrimSpace(text), ":push")
	if strings.HasPrefix(strings.ToLower(text), "http://") {
		return r, errors.New("git is carried only over HTTPS")
	}
	host, path, _ := strings.Cut(sshRemote.ReplaceAllString(strings.TrimPrefix(text, "https://"), "$1$2/"), "/")
	r.Path = strings.TrimSuffix(strings.TrimSuffix(path, "/"), ".git")
	dots := slices.ContainsFunc(strings.Split(r.Path, "/"), func(segment string) bool { return strings.Trim(segment, ".") == "" })
	if !repositoryPath.MatchString(r.Path) || dots || strings.Contains(host, "@") {
		return r, errors.New("write HOST/OWNER/REPO or HOST/OWNER/REPO:push, with no wildcard, user or token")
	}
	r.Origin, err = parseOrigin(host)
	return r, err
}

// rules are the requests of git's smart protocol.
func (r Repository) rules() []Rule {
	name, services := "--git "+r.String(), []string{"git-upload-pack"}
	if r.Push {
		services = append(services, "git-receive-pack")
	}
	discover, transfer := Rule{Name: name, Origin: r.Origin, Methods: []string{"GET"}}, Rule{Name: name, Origin: r.Origin, Methods: []string{"POST"}}
	for _, base := range []string{"/" + r.Path, "/" + r.Path + ".git"} {
		for _, service := range services {
			discover.Paths = append(discover.Paths, base+"/info/refs?service="+service)
			transfer.Paths = append(transfer.Paths, base+"/"+service)
		}
	}
	if !r.Push {
		return []Rule{discover, transfer}
	}
	// LFS says only in a request's body whether it reads or writes.
	return []Rule{discover, transfer, {Name: name, Origin: r.Origin, Paths: []string{"/" + r.Path + ".git/info/lfs/**"}}}
}
