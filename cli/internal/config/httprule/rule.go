// Package httprule reads the [[http]] tables and the values of --git, and makes the rules that credd enforces.
// A project's file may be a guest's work, so nothing that is typed is trusted.
package httprule

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"quoll/cli/internal/config/setting"
	"quoll/internal/policy/grant"
	"quoll/internal/policy/httppath"
)

// maxPerMinute bounds what credd must remember for a rule.
const maxPerMinute = 100_000

// A Rule limits the requests to an origin. settings.capnp says how.
type Rule struct {
	Name      string   `json:"name"`
	Origin    string   `json:"origin"`
	Methods   []string `json:"methods"`
	Paths     []string `json:"paths"`
	PerMinute uint32   `json:"per_minute"`

	// Only the rules of --git have these.
	IgnoreCase  bool   `json:"ignore_case,omitempty"`
	LFSDownload bool   `json:"lfs_download,omitempty"`
	GitPush     bool   `json:"git_push,omitempty"`
	Branches    string `json:"branches,omitempty"`
}

// Slot is the same for two rules that cover the same requests.
func (r Rule) Slot() string { return fmt.Sprint(r.Origin, r.Methods, r.Paths) }

// Detail returns all that a user agrees to with a rule, as JSON.
func (r Rule) Detail() string {
	r.Methods = append([]string{}, r.Methods...)
	r.Paths = append([]string{}, r.Paths...)
	data, _ := json.Marshal(r) // It is plain data.
	return string(data)
}

// Meaning tells a user what they agree to with a rule.
func Meaning(item setting.Item) string {
	var r Rule
	if err := json.Unmarshal([]byte(item.Detail), &r); err != nil {
		return "it can make some requests there"
	}
	return fmt.Sprintf("it can make the requests of %q: methods %q, paths %q, %d a minute (none of a kind is any)",
		r.Name, r.Methods, r.Paths, r.PerMinute)
}

// Summary describes the rule for `quoll inspect`.
func (r Rule) Summary() string {
	words := slices.Concat([]string{r.Name + ":", r.Origin}, r.Methods, r.Paths)
	if r.PerMinute > 0 {
		words = append(words, fmt.Sprint(r.PerMinute, " a minute"))
	}
	return strings.Join(words, " ")
}

// ParseOrigin reads the one host, with its port, for which credd is to end TLS.
func ParseOrigin(host string) (string, error) {
	g, err := grant.Parse(host)
	if err != nil {
		return "", err
	}
	if !g.Single() {
		return "", fmt.Errorf("a secret or a rule is for one host, and %s is many; repeat it for each", g)
	}
	origin, isOrigin := g.Origin()
	if !isOrigin || strings.HasPrefix(strings.ToLower(strings.TrimSpace(host)), "http://") {
		return "", errors.New("keys and HTTP rules work only over HTTPS")
	}
	return origin, nil
}

// A Table is an [[http]] table as it was typed. A list that is absent covers everything.
type Table struct {
	Name      string    `toml:"name"`
	Host      string    `toml:"host"`
	Methods   *[]string `toml:"methods"`
	Paths     *[]string `toml:"paths"`
	PerMinute *int      `toml:"per_minute"`
}

// Parse checks the table.
func (t Table) Parse() (Rule, error) {
	if strings.TrimSpace(t.Host) == "" {
		return Rule{}, errors.New("give it a host")
	}
	if t.Methods == nil && t.Paths == nil && t.PerMinute == nil {
		return Rule{}, errors.New("give it methods, paths or per_minute")
	}
	rule := Rule{Name: strings.TrimSpace(t.Name)}
	if t.PerMinute != nil {
		if *t.PerMinute < 1 || *t.PerMinute > maxPerMinute {
			return rule, fmt.Errorf("per_minute is from 1 to %d; leave it out for no limit", maxPerMinute)
		}
		rule.PerMinute = uint32(*t.PerMinute)
	}
	var err error
	if rule.Origin, err = ParseOrigin(t.Host); err != nil {
		return rule, err
	}
	if rule.Methods, err = parseChoices("methods", t.Methods, parseMethod); err != nil {
		return rule, err
	}
	rule.Paths, err = parseChoices("paths", t.Paths, parsePath)
	return rule, err
}

// parseChoices refuses an empty list, which could be taken to mean either all or none.
func parseChoices(key string, texts *[]string, parse func(string) (string, error)) ([]string, error) {
	list := []string{}
	if texts == nil {
		return list, nil
	}
	if len(*texts) == 0 {
		return nil, fmt.Errorf("%s is empty; list some, or leave it out to allow all", key)
	}
	for _, text := range *texts {
		item, err := parse(text)
		if err != nil {
			return nil, err
		}
		list = append(list, item)
	}
	return list, nil
}

func parsePath(text string) (string, error) {
	pattern, err := httppath.Parse(text)
	return pattern.String(), err
}

func parseMethod(text string) (string, error) {
	method := strings.ToUpper(strings.TrimSpace(text))
	if method == "" || strings.Trim(method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-") != "" {
		return "", fmt.Errorf(`%q is not a method; write methods = ["GET", "POST"], or leave it out to allow all`, text)
	}
	if method == http.MethodTrace || method == http.MethodConnect {
		return "", fmt.Errorf("%s is never sent to a host that has rules", method)
	}
	return method, nil
}
