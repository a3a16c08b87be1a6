package doctor

import (
	"archive/tar"
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"quoll/cli/internal/boot"
	"quoll/cli/internal/limits"
	"quoll/internal/install"
)

// jailTrial is the result of running one real jailed job.
type jailTrial struct {
	boot.Layers
	err error
}

// tryJail converts a tiny archive, which takes every part of a jail and no VM.
// It requires no layer, so that it can say which ones the host has.
func tryJail(ctx context.Context, l limits.Limits) jailTrial {
	l.Require.Layers = nil
	layers, err := convertTinyArchive(ctx, l)
	return jailTrial{Layers: layers, err: err}
}

func convertTinyArchive(ctx context.Context, l limits.Limits) (boot.Layers, error) {
	installation, err := install.Find()
	if err != nil {
		return boot.Layers{}, err
	}
	archive, err := unnamedFile()
	if err != nil {
		return boot.Layers{}, err
	}
	defer archive.Close()
	if err := writeTinyArchive(archive); err != nil {
		return boot.Layers{}, err
	}
	disk, err := unnamedFile()
	if err != nil {
		return boot.Layers{}, err
	}
	defer disk.Close()
	_, layers, err := boot.Worker{Install: installation, Limits: l}.MakeImage(ctx, "", archive, disk)
	return layers, err
}

func unnamedFile() (*os.File, error) {
	file, err := os.CreateTemp("", "quoll-doctor-")
	if err != nil {
		return nil, err
	}
	_ = os.Remove(file.Name()) // If the name stays, it is only one more temporary file.
	return file, nil
}

// writeTinyArchive writes a tarball of one directory, and rewinds the file.
func writeTinyArchive(file *os.File) error {
	writer := tar.NewWriter(file)
	if err := writer.WriteHeader(&tar.Header{Name: "etc/"}); err != nil {
		return err
	}
	if err := writer.Close(); err != nil {
		return err
	}
	_, err := file.Seek(0, io.SeekStart)
	return err
}

func (c *checker) checkOwnJails(in Input, trial jailTrial) {
	switch {
	case in.LimitsErr != nil:
		c.addError(Fail, "limits", in.LimitsErr, "")
	case in.Limits.Present():
		c.ok("limits", limits.Path+" is in force")
	}
	if trial.err != nil {
		c.addError(Fail, "quoll", trial.err, "mend what the host's checks found, or install Quoll again")
	} else {
		c.ok("quoll", "a jail was made and ran, with "+describeLayers(trial.NoNamespaces == "", trial.NoCgroup == ""))
	}
	if os.Geteuid() == 0 {
		c.add(Warn, "user", "this is root, so the supervisor has every privilege", "run Quoll as an ordinary user")
	}
	if in.VerifyErr != nil {
		c.addError(Warn, "running VMs", in.VerifyErr, "see `quoll policy verify --all`")
	}
	for _, running := range in.Running {
		c.checkJailsOf(running)
	}
}

func (c *checker) checkJailsOf(running VM) {
	check := "vm " + running.Name
	var differences []string
	for _, process := range running.Reports {
		for _, difference := range process.Differences {
			differences = append(differences, process.Role+": "+difference)
		}
	}
	if len(differences) > 0 {
		remedy := fmt.Sprintf("run `quoll stop %s`, and start it again", running.Name)
		c.add(Warn, check, strings.Join(differences, "; "), remedy)
		return
	}
	var hasNamespaces, hasCgroups bool
	for _, process := range running.Processes {
		hasNamespaces = hasNamespaces || len(process.Namespaces) > 0
		hasCgroups = hasCgroups || process.Cgroup != ""
	}
	c.ok(check, "its processes match their policies, with "+describeLayers(hasNamespaces, hasCgroups))
}

func describeLayers(hasNamespaces, hasCgroups bool) string {
	namespaces, cgroups := "namespaces", "cgroup limits"
	if !hasNamespaces {
		namespaces = "no " + namespaces
	}
	if !hasCgroups {
		cgroups = "no " + cgroups
	}
	return fmt.Sprintf("seccomp, Landlock, %s and %s", namespaces, cgroups)
}
