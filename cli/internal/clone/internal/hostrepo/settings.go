package hostrepo

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"quoll/cli/internal/config"
	"quoll/internal/git"
)

// setting is one line of git's configuration. Git lists the key's section and name in lower case.
type setting struct{ key, value string }

func readSettings(g git.Git) ([]setting, error) {
	records, err := g.Fields("config", "--null", "--list")
	if err != nil {
		return nil, err
	}
	var settings []setting
	for _, record := range records {
		key, value, hasValue := strings.Cut(record, "\n")
		if !hasValue {
			value = "true"
		}
		settings = append(settings, setting{key, value})
	}
	return settings, nil
}

// parts splits the key. Only its subsection may hold dots.
func (s setting) parts() (section, subsection, name string) {
	section, rest, _ := strings.Cut(s.key, ".")
	if i := strings.LastIndex(rest, "."); i >= 0 {
		return section, rest[:i], rest[i+1:]
	}
	return section, "", rest
}

// get returns the last value of a key, whose section and name must be in lower case.
func (r *Repository) get(key string) string {
	for _, s := range slices.Backward(r.settings) {
		if s.key == key {
			return s.value
		}
	}
	return ""
}

func (r *Repository) isOn(key string) bool {
	return slices.Contains([]string{"true", "yes", "on", "1"}, strings.ToLower(r.get(key)))
}

// SignsCommits reports whether the user's git signs each commit.
func (r *Repository) SignsCommits() bool { return r.isOn("commit.gpgsign") }

// IsSparse reports whether the working tree is a sparse checkout.
func (r *Repository) IsSparse() bool { return r.isOn("core.sparsecheckout") }

// IsPartial reports whether the repository is a partial clone, which lacks some of its objects.
func (r *Repository) IsPartial() bool {
	isPromisor := func(s setting) bool {
		section, _, name := s.parts()
		return section == "remote" && name == "promisor"
	}
	return r.get("extensions.partialclone") != "" || slices.ContainsFunc(r.settings, isPromisor)
}

// Identity returns who the user commits as, in the form "NAME <EMAIL>".
func (r *Repository) Identity() string {
	delimiters := strings.NewReplacer("<", "", ">", "", "\n", " ")
	name := cmp.Or(r.get("user.name"), config.NoAuthor.Name)
	email := cmp.Or(r.get("user.email"), config.NoAuthor.Email)
	return fmt.Sprintf("%s <%s>", delimiters.Replace(name), delimiters.Replace(email))
}
