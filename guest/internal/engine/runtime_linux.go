package engine

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"quoll/guest/internal/system"
	"quoll/internal/ipc/agentwire"
)

// This file stands between the engine and runc, for containers and for the steps of builds alike. It gives each the
// VM's CAs and mirrors. Neither reaches an image, since they are a mount and a process's variables.

// Runtime is the name under which the guest program calls RunContainer.
const Runtime = "runc"

const (
	// insideDir is where a container has those files. Under /dev, its mount point is in no layer.
	insideDir = "/dev/quoll"

	mirrorEnvPath = system.RunDir + "/container-env.json"
)

// An object is a part of an OCI document, with the fields that we do not know kept as they are.
type object map[string]json.RawMessage

type ociMount struct {
	Destination string   `json:"destination"`
	Type        string   `json:"type"`
	Source      string   `json:"source"`
	Options     []string `json:"options"`
}

// SetMirrorEnv gives variables to the containers that start from now on.
func SetMirrorEnv(env []string) error { return writeJSON(mirrorEnvPath, env) }

// RunContainer edits the document that runc's arguments name, and becomes runc.
func RunContainer(args []string) {
	program, err := tool.Find(Runtime)
	if err != nil {
		log.Fatal(err)
	}
	if path := flagValue(args, "--process"); path != "" {
		err = editFile(path, addEnv)
	} else if bundle := flagValue(args, "--bundle"); bundle != "" {
		err = editFile(filepath.Join(bundle, "config.json"), func(spec object) error { return editSpec(spec, bundle) })
	}
	if err != nil {
		log.Fatal("cannot give the container this VM's CAs: ", err)
	}
	log.Fatal(syscall.Exec(program, append([]string{Runtime}, args...), os.Environ()))
}

func flagValue(args []string, flag string) string {
	if i := slices.Index(args, flag); i >= 0 && i+1 < len(args) {
		return args[i+1]
	}
	return ""
}

func editFile(path string, edit func(object) error) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var document object
	if err := json.Unmarshal(data, &document); err != nil {
		return err
	}
	if err := edit(document); err != nil {
		return err
	}
	return writeJSON(path, document)
}

func writeJSON[T any](path string, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}

// editField leaves the value zero if the field is absent.
func editField[T any](o object, name string, edit func(*T) error) (err error) {
	var value T
	if raw, found := o[name]; found {
		if err := json.Unmarshal(raw, &value); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	if err := edit(&value); err != nil {
		return err
	}
	o[name], err = json.Marshal(value)
	return err
}

func editSpec(spec object, bundle string) error {
	var root struct{ Path string }
	if err := json.Unmarshal(spec["root"], &root); err != nil {
		return err
	}
	if !filepath.IsAbs(root.Path) {
		root.Path = filepath.Join(bundle, root.Path)
	}
	dir := filepath.Join(bundle, "quoll")
	if err := writeFiles(dir, root.Path); err != nil {
		return err
	}
	err := editField(spec, "mounts", func(mounts *[]json.RawMessage) error {
		added, err := json.Marshal(ociMount{insideDir, "bind", dir, []string{"bind", "ro"}})
		*mounts = append(*mounts, added)
		return err
	})
	if err != nil {
		return err
	}
	return editField(spec, "process", func(process *object) error { return addEnv(*process) })
}

// writeFiles fills the directory that a container sees at insideDir.
func writeFiles(dir, rootFS string) error {
	const bundle = insideDir + "/" + system.BundleName
	files := map[string][]byte{
		"apt.conf": []byte(`Acquire::https::CAInfo "` + bundle + `";` + "\n"),
		"wgetrc":   []byte("ca_certificate = " + bundle + "\n"),
	}
	for _, name := range []string{system.ExtraCAsName, system.BundleName, system.KeystoreName, system.NPMConfigName} {
		if data, err := os.ReadFile(filepath.Join(system.RunDir, name)); err == nil {
			files[name] = data
		}
	}
	if own := ownBundle(rootFS); len(own) > 0 {
		files[system.BundleName] = slices.Concat(files[system.ExtraCAsName], own)
	}
	errs := []error{os.MkdirAll(dir, 0o755), os.Chmod(dir, 0o755)}
	for name, data := range files {
		path := filepath.Join(dir, name)
		errs = append(errs, os.WriteFile(path, data, 0o644), os.Chmod(path, 0o644))
	}
	return errors.Join(errs...)
}

// ownBundle returns the CAs of a container's image, if it has any.
func ownBundle(rootFS string) []byte {
	root, err := os.Open(rootFS)
	if err != nil {
		return nil
	}
	defer root.Close()
	how := unix.OpenHow{Flags: unix.O_CLOEXEC | unix.O_NONBLOCK, Resolve: unix.RESOLVE_IN_ROOT}
	for _, path := range agentwire.CABundles {
		fd, err := unix.Openat2(int(root.Fd()), path, &how)
		if err != nil {
			continue
		}
		const maxBundle = 8 << 20
		file := os.NewFile(uintptr(fd), path)
		defer file.Close()
		data, _ := io.ReadAll(io.LimitReader(file, maxBundle)) // With none, it gets the guest's.
		return data
	}
	return nil
}

// addEnv adds the variables that a process does not have already.
func addEnv(process object) error {
	var added []string
	if data, err := os.ReadFile(mirrorEnvPath); err == nil {
		if err := json.Unmarshal(data, &added); err != nil {
			return err
		}
	}
	if anyHas([]string{system.RunDir}, system.ExtraCAsName) {
		added = append(added, system.TrustEnv(insideDir)...)
		added = append(added, "APT_CONFIG="+insideDir+"/apt.conf", "SYSTEM_WGETRC="+insideDir+"/wgetrc")
	}
	if anyHas([]string{system.RunDir}, system.NPMConfigName) {
		added = append(added, "NPM_CONFIG_GLOBALCONFIG="+insideDir+"/"+system.NPMConfigName)
	}
	return editField(process, "env", func(env *[]string) error {
		for _, variable := range added {
			name, _, _ := strings.Cut(variable, "=")
			if !slices.ContainsFunc(*env, func(own string) bool { return strings.HasPrefix(own, name+"=") }) {
				*env = append(*env, variable)
			}
		}
		return nil
	})
}
