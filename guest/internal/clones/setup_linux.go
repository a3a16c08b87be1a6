package clones

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"quoll/internal/git"
	schema "quoll/schemas/clone"
)

const lfsConfig = `[filter "lfs"]
	clean = git-lfs clean -- %f
	smudge = git-lfs smudge -- %f
	process = git-lfs filter-process
	required = true
`

// create makes a repository that has its settings and refs, and no objects yet.
func create(dir string, step schema.Step, s *streams) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	// Refs in one file are much quicker to write than a file for each.
	g := gitAt(dir).With("GIT_DEFAULT_REF_FORMAT=files", "GIT_DEFAULT_HASH="+git.FormatOf(step.To.Work))
	if err := g.Run("init", "--quiet"); err != nil {
		return err
	}
	var refs strings.Builder
	for _, ref := range append(step.To.Refs, schema.Ref{Name: baseRef, ID: step.Base}) {
		fmt.Fprintf(&refs, "%s %s\n", ref.ID, ref.Name)
	}
	config := strings.Join(step.Setup.Config, "\n") + "\n"
	if _, err := exec.LookPath("git-lfs"); err == nil {
		config += lfsConfig
	} else if len(step.To.LFS) > 0 {
		s.note("the image has no git-lfs, so the files that Git LFS keeps are pointers in the VM")
	}
	file, err := os.OpenFile(filepath.Join(dir, ".git/config"), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, writeErr := file.WriteString(config)
	if err := errors.Join(writeErr, file.Close()); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, ".git/packed-refs"), []byte(refs.String()), 0o644)
}

// The user's ignore patterns stand between these lines, so that the agent's own stay.
const excludeStart, excludeEnd = "# From the host:\n", "# End of the host's.\n"

var hostsExcludes = regexp.MustCompile(`(?s)` + excludeStart + `.*` + regexp.QuoteMeta(excludeEnd))

// configure brings in those settings that follow the host's.
func configure(c git.Checkout, setup schema.Setup) error {
	info := filepath.Join(c.CommonDir, "info")
	if err := os.MkdirAll(info, 0o755); err != nil {
		return err
	}
	own, _ := os.ReadFile(filepath.Join(info, "exclude")) // The image's git may make none.
	excludes := excludeStart + setup.Exclude + "\n" + excludeEnd + hostsExcludes.ReplaceAllString(string(own), "")
	if err := os.WriteFile(filepath.Join(info, "exclude"), []byte(excludes), 0o644); err != nil {
		return err
	}
	if len(setup.Shallow) > 0 {
		shallow := strings.Join(setup.Shallow, "\n") + "\n"
		if err := os.WriteFile(filepath.Join(c.CommonDir, "shallow"), []byte(shallow), 0o644); err != nil {
			return err
		}
	}
	return configureSparse(c, setup.Sparse)
}

// configureSparse sets the host's sparse patterns, if they have changed since it last sent them.
func configureSparse(c git.Checkout, patterns string) error {
	last, _ := os.ReadFile(filepath.Join(c.GitDir, markerName)) // A new repository has none.
	if string(last) == patterns {
		return nil
	}
	if patterns == "" {
		patterns = "/*\n"
	}
	if err := os.WriteFile(filepath.Join(c.CommonDir, "info/sparse-checkout"), []byte(patterns), 0o644); err != nil {
		return err
	}
	if err := c.Run("config", "core.sparseCheckout", "true"); err != nil {
		return err
	}
	return c.Run("config", "core.sparseCheckoutCone", "false")
}
