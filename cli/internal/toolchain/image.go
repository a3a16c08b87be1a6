package toolchain

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"quoll/cli/internal/clone"
	"quoll/cli/internal/config"
	"quoll/cli/internal/devcontainer"
	"quoll/cli/internal/dockerfile"
	"quoll/cli/internal/imagebuild"
	"quoll/cli/internal/images"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store/imagestore"
	"quoll/cli/internal/vm"
	"quoll/internal/readfile"
)

// lockFile pins the features, if the project has one.
const lockFile = "devcontainer-lock.json"

// image returns the dev container's image, which it pulls or builds if need be.
func (s *Source) image(
	ctx context.Context, m vm.Manager, use Use, v *devcontainer.Variables,
) (imagestore.Image, error) {
	if s.Dockerfile == "" && len(s.Features) == 0 {
		settings := m.Limits.Defaults()
		settings.Image, settings.CAs = v.Expand(s.Image), use.Settings.CAs
		if settings.Image == config.BaseImage {
			return imagestore.Image{Name: config.BaseImage}, nil
		}
		return imagebuild.FindImage(ctx, m, settings, use.Update)
	}
	request, err := s.buildRequest(use, v)
	if err != nil {
		return imagestore.Image{}, err
	}
	image, err := images.Find(m.Home, request.Name)
	if !errors.Is(err, images.ErrNoImage) && (err != nil || !use.Update) {
		return image, err
	}
	if err := s.withhold(ctx, &request, use.Settings); err != nil {
		return image, err
	}
	report.Say(fmt.Sprintf("building the dev container as %s, in a VM that has no key and no share", request.Name))
	if err := imagebuild.Build(ctx, m, request); err != nil {
		return image, fmt.Errorf("cannot build the dev container: %w", err)
	}
	removeEarlierBuilds(m, request.Name)
	return images.Find(m.Home, request.Name)
}

// buildRequest names the image after all that the build is given, but for the files in its context.
func (s *Source) buildRequest(use Use, v *devcontainer.Variables) (request imagebuild.Request, err error) {
	request = imagebuild.Request{
		Dockerfile: s.dockerfile,
		Context:    s.context,
		Args:       v.Pairs(s.Args),
		Target:     s.Target,
		Pull:       use.Update,
		Allow:      use.Settings.SetUpAllow,
		AllowFlag:  config.KeySetUpAllow,
		Flags:      use.Flags,
		CacheOf:    s.dir,
	}
	if s.Dockerfile == "" {
		image := v.Expand(s.Image)
		if err := config.CheckImageName(image); err != nil {
			return request, err
		}
		if request.Dockerfile, err = dockerfile.Parse([]byte("FROM " + image)); err != nil {
			return request, err
		}
	}
	inputs := sha256.New()
	fmt.Fprintf(inputs, "%q %q %q %q", request.Dockerfile.Text, request.Context.Dir, request.Args, request.Target)
	if len(s.Features) > 0 {
		if request.Features, err = s.features(v); err != nil {
			return request, err
		}
		fmt.Fprintf(inputs, "%q", request.Features.Files)
	}
	request.Name = fmt.Sprintf("devcontainer-%s:%.6x", s.id(), inputs.Sum(nil))
	return request, nil
}

// features returns a dev container that has only the features, and the users whom they install for.
func (s *Source) features(v *devcontainer.Variables) (*imagebuild.Features, error) {
	text, err := json.Marshal(struct {
		Image         string                     `json:"image"`
		Features      map[string]json.RawMessage `json:"features"`
		Order         []string                   `json:"overrideFeatureInstallOrder,omitempty"`
		ContainerUser string                     `json:"containerUser,omitempty"`
		RemoteUser    string                     `json:"remoteUser,omitempty"`
	}{imagebuild.WithoutFeatures, s.Features, s.FeatureOrder, v.Expand(s.ContainerUser), v.Expand(s.RemoteUser)})
	if err != nil {
		return nil, err
	}
	features := &imagebuild.Features{
		Files: map[string][]byte{"devcontainer.json": text},
		Local: map[string]imagebuild.Tree{},
	}
	for name, dir := range s.localFeatures {
		features.Local[name] = imagebuild.Tree{Dir: dir}
	}
	_, lock, err := s.readFile(lockFile, readfile.MaxSettings)
	if errors.Is(err, os.ErrNotExist) {
		return features, nil
	}
	features.Files[lockFile] = lock
	return features, err
}

// withhold keeps from the build what the agent is not to see, since it can read the image.
func (s *Source) withhold(ctx context.Context, request *imagebuild.Request, settings config.Spec) error {
	// A glob starts at the top of the share, which may be either directory.
	tests := map[string]func(string) bool{}
	for _, root := range config.Union([]string{s.top}, s.dir) {
		var err error
		if tests[root], err = clone.Withholder(ctx, root, settings); err != nil {
			return err
		}
	}
	isWithheld := func(file string) bool {
		for root, test := range tests {
			name, inside := config.Within(root, file)
			for ; inside && name != "."; name = path.Dir(name) {
				if test(name) {
					return true
				}
			}
		}
		return false
	}
	restrict := func(tree imagebuild.Tree) imagebuild.Tree {
		tree.Withholds = func(name string) bool { return isWithheld(path.Join(tree.Dir, name)) }
		return tree
	}
	request.Context = restrict(request.Context)
	if request.Features != nil {
		for name, tree := range request.Features.Local {
			request.Features.Local[name] = restrict(tree)
		}
	}
	return nil
}

// removeEarlierBuilds removes their names. A VM that still has one keeps its disk.
func removeEarlierBuilds(m vm.Manager, newest string) {
	repository, _, _ := strings.Cut(newest, ":")
	all, _ := m.Images() // `quoll image ls` warns of what cannot be read.
	for _, image := range all {
		if strings.HasPrefix(image.Name, repository+":") && image.Name != newest {
			report.Warn(m.RemoveImage(image.Name))
		}
	}
}
