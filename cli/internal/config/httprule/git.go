package httprule

import (
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"quoll/internal/policy/branches"
)

// A Repository is one that git may fetch over HTTPS.
type Repository struct {
	Origin string `json:"origin"`

	// Path has neither a slash before it nor .git after it.
	Path string `json:"path"`
	Push bool   `json:"push"`

	// Branches, if set, is the glob of the only branches that may be pushed to.
	Branches string `json:"branches,omitempty"`
}

// String returns the repository as --git takes it.
func (r Repository) String() string {
	text := strings.TrimSuffix(r.Origin, ":443") + "/" + r.Path
	if r.Push {
		text += ":push"
	}
	if r.Branches != "" {
		text += "=" + r.Branches
	}
	return text
}

// Slot is the same for all grants of one repository, so that a narrower one replaces a wider one.
func (r Repository) Slot() string {
	if r.ignoresCase() {
		return r.Origin + "/" + strings.ToLower(r.Path)
	}
	return r.Origin + "/" + r.Path
}

// Matches takes the repository alone, or with the right to push that it was given.
func (r Repository) Matches(text string) bool {
	typed, err := ParseRepository(text)
	return err == nil && typed.Slot() == r.Slot() && (!typed.Push || r.Push && typed.Branches == r.Branches)
}

var (
	sshRemote      = regexp.MustCompile(`^(?:ssh://(?:[\w.-]+@)?([^/:@]+)(?::\d+)?/|[\w.-]+@([^/:@]+):/?)`)
	repositoryPath = regexp.MustCompile(`^[\w.~-]+(/[\w.~-]+)*$`)
)

// ParseRepository also takes a remote's URL. It never quotes that, since one may hold a token.
func ParseRepository(text string) (Repository, error) {
	text, typedGlob, hasGlob := strings.Cut(strings.TrimSpace(text), ":push=")
	text, push := strings.CutSuffix(text, ":push")
	var glob branches.Glob
	if hasGlob {
		var err error
		glob, err = branches.Parse(typedGlob)
		if err != nil {
			return Repository{}, err
		}
	}
	if strings.HasPrefix(strings.ToLower(text), "http://") {
		return Repository{}, errors.New("git is carried only over HTTPS")
	}
	host, path, _ := strings.Cut(sshRemote.ReplaceAllString(strings.TrimPrefix(text, "https://"), "$1$2/"), "/")
	path = strings.TrimSuffix(strings.TrimSuffix(path, "/"), ".git")
	isDots := func(segment string) bool { return strings.Trim(segment, ".") == "" }
	isPath := repositoryPath.MatchString(path) && !slices.ContainsFunc(strings.Split(path, "/"), isDots)
	if !isPath || strings.Contains(host, "@") {
		err := errors.New("write HOST/OWNER/REPO, with no wildcard, user or token, and then :push or :push=GLOB")
		return Repository{}, err
	}
	origin, err := ParseOrigin(host)
	return Repository{Origin: origin, Path: path, Push: push || hasGlob, Branches: string(glob)}, err
}

// ignoresCase reports whether the host is known to find a repository however its name is capitalised.
func (r Repository) ignoresCase() bool {
	host, _, _ := strings.Cut(r.Origin, ":")
	isGitHub := strings.HasPrefix(host, "github.") || strings.HasSuffix(host, ".ghe.com")
	isGitLab := strings.HasPrefix(host, "gitlab.")
	return isGitHub || isGitLab || slices.Contains([]string{"bitbucket.org", "codeberg.org", "dev.azure.com"}, host)
}

// rule returns a rule that is named after the repository.
func (r Repository) rule(origin string, methods []string, paths ...string) Rule {
	name := GitRulePrefix + r.String()
	return Rule{Name: name, Origin: origin, Methods: methods, Paths: paths, IgnoreCase: r.ignoresCase()}
}

// GitRulePrefix starts the name of each rule that a repository stands for.
const GitRulePrefix = "--git "

var readMethods = []string{http.MethodGet, http.MethodHead}

// Rules are the requests of git's smart protocol, and of Git LFS.
func (r Repository) Rules() []Rule {
	discover := r.rule(r.Origin, []string{http.MethodGet})
	fetch := r.rule(r.Origin, []string{http.MethodPost})
	push := r.rule(r.Origin, []string{http.MethodPost})
	push.GitPush = true
	push.Branches = r.Branches
	for _, base := range []string{"/" + r.Path, "/" + r.Path + ".git"} {
		discover.Paths = append(discover.Paths, base+"/info/refs?service=git-upload-pack")
		fetch.Paths = append(fetch.Paths, base+"/git-upload-pack")
		if r.Push {
			discover.Paths = append(discover.Paths, base+"/info/refs?service=git-receive-pack")
			push.Paths = append(push.Paths, base+"/git-receive-pack")
		}
	}
	lfs := "/" + r.Path + ".git/info/lfs"
	gitlabObjects := "/" + r.Path + ".git/gitlab-lfs/objects"
	if r.Push {
		return []Rule{discover, fetch, push, r.rule(r.Origin, nil, lfs+"/**", gitlabObjects+"/**")}
	}
	batch := r.rule(r.Origin, []string{http.MethodPost}, lfs+"/objects/batch")
	batch.LFSDownload = true
	return []Rule{discover, fetch, batch, r.rule(r.Origin, readMethods, lfs+"/**", gitlabObjects+"/*")}
}

// StorageRules are for the other hosts to which GitHub's LFS sends its clients. The bucket that takes
// its uploads is not among them, since a URL for a stranger's repository would work there too.
func (r Repository) StorageRules() []Rule {
	if r.Origin != "github.com:443" {
		return nil
	}
	rules := []Rule{r.rule("github-cloud.githubusercontent.com:443", readMethods)}
	if r.Push {
		rules = append(rules, r.rule("lfs.github.com:443", []string{http.MethodPost}, "/"+r.Path+"/objects/*/verify"))
	}
	return rules
}

// GitUser returns the name under which the repository's host takes a token.
func (r Repository) GitUser(token string) string {
	switch {
	case r.Origin != "bitbucket.org:443":
		return "x-access-token"
	case strings.HasPrefix(token, "ATAT"): // An account's API token, and not a repository's access token.
		return "x-bitbucket-api-token-auth"
	}
	return "x-token-auth"
}
