package usersetup

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"quoll/cli/internal/boot"
	"quoll/internal/bundle"
)

// harmlessGitKey matches the settings that name no host, path, key or program of the user's, and that leave a
// checkout's files as they are.
var harmlessGitKey = regexp.MustCompile(`^(` + strings.Join([]string{
	`alias\.[\w-]+`, `color\.[\w.-]+`, `advice\.\w+`, `pretty\.[\w-]+`, `column\.\w+`, `status\.\w+`,
	`init\.defaultbranch`, `pull\.(rebase|ff)`, `fetch\.prune`, `push\.(default|autosetupremote|followtags)`,
	`merge\.(ff|conflictstyle|log)`, `rebase\.(autosquash|autostash|updaterefs)`, `rerere\.(enabled|autoupdate)`,
	`diff\.(algorithm|colormoved|context|mnemonicprefix|renames)`, `commit\.(verbose|cleanup)`,
	`log\.(date|decorate|follow)`, `format\.pretty`, `(branch|tag)\.sort`, `grep\.(linenumber|patterntype)`,
	`core\.(abbrev|commentchar|quotepath|whitespace)`, `help\.autocorrect`,
}, "|") + `)$`)

// addGit adds the user's harmless global settings, and their ignore file.
func (g *gatherer) addGit() {
	home := os.Getenv("HOME")
	ignorePath := filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config")), "git/ignore")
	var settings strings.Builder
	listed := g.Projects.Output("git", "-C", g.Project, "config", "--global", "--includes", "--null", "--list")
	for entry := range strings.SplitSeq(listed, "\x00") {
		key, value, hasValue := strings.Cut(entry, "\n")
		if key == "core.excludesfile" {
			ignorePath = value
		}
		if !hasValue {
			value = "true"
		}
		if harmlessGitKey.MatchString(key) && !g.keys.isIn(value) {
			settings.WriteString(gitSetting(key, value))
		}
	}
	if inHome, isInHome := strings.CutPrefix(ignorePath, "~/"); isInHome {
		ignorePath = filepath.Join(home, inHome)
	}
	before := len(g.files)
	if settings.Len() > 0 {
		text := []byte(settings.String())
		g.files = append(g.files, file{name: ".config/git/config", contents: text, merge: bundle.MergeLines})
	}
	// A relative path would name a file of the project's.
	if filepath.IsAbs(ignorePath) {
		if ignored := g.readText(ignorePath); len(ignored) > 0 {
			g.files = append(g.files, file{name: ".config/git/ignore", contents: ignored, merge: bundle.MergeLines})
		}
	}
	if len(g.files) > before {
		g.Brought = append(g.Brought, "git's settings")
	}
}

func gitSetting(key, value string) string {
	last := strings.LastIndexByte(key, '.')
	section := key[:last]
	if first, subsection, hasSubsection := strings.Cut(section, "."); hasSubsection {
		section = fmt.Sprintf("%s %q", first, subsection)
	}
	return fmt.Sprintf("[%s]\n\t%s = \"%s\"\n", section, key[last+1:], boot.GitQuote(value))
}
