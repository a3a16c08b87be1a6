package dockerfile

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// maxStages bounds a file's stages, and maxArguments the ARGs before the first.
const (
	maxStages    = 256
	maxArguments = 256
)

// Options are the parts of a build that choose its images.
type Options struct {
	// Args have the form K=V.
	Args []string

	// Target is empty for the last stage.
	Target string

	// Architecture is the guest's.
	Architecture string
}

// A stage is a FROM, with the other stages or images that its instructions copy or mount.
type stage struct {
	from    instruction
	name    string
	sources []string
}

// search is the state of one call of Images.
type search struct {
	File
	stages []stage

	// given are the build's arguments, and variables those that a FROM can use.
	given, variables map[string]string

	visited map[int]bool
	images  []string
}

// Images returns the images that the target needs, each once, as the file spells them.
func (f File) Images(options Options) ([]string, error) {
	s := search{File: f, given: map[string]string{}, variables: map[string]string{}, visited: map[int]bool{}}
	for _, side := range []string{"BUILD", "TARGET"} {
		s.variables[side+"PLATFORM"] = "linux/" + options.Architecture
		s.variables[side+"OS"] = "linux"
		s.variables[side+"ARCH"] = options.Architecture
		s.variables[side+"VARIANT"] = ""
	}
	for _, argument := range options.Args {
		name, value, _ := strings.Cut(argument, "=")
		s.given[name] = value
	}
	for name := range maps.Clone(s.variables) {
		if value, isGiven := s.given[name]; isGiven {
			s.variables[name] = value
		}
	}
	for _, found := range f.instructions {
		if err := s.add(found); err != nil {
			return nil, fmt.Errorf("line %d: %w", found.line, err)
		}
	}
	target, err := s.target(options.Target)
	if err != nil {
		return nil, err
	}
	if f.frontend != "" {
		s.images = append(s.images, f.frontend)
	}
	err = s.visit(target)
	return s.images, err
}

func (s *search) add(found instruction) error {
	switch {
	case found.name == "FROM":
		return s.addStage(found)
	case len(s.stages) > 0:
		last := &s.stages[len(s.stages)-1]
		last.sources = append(last.sources, sourcesOf(found)...)
	case found.name == "ARG":
		return s.addArguments(found.words)
	}
	return nil
}

func isFlag(word string) bool { return strings.HasPrefix(word, "--") }

func (s *search) addStage(from instruction) error {
	from.words = slices.DeleteFunc(slices.Clone(from.words), isFlag)
	added := stage{from: from}
	switch {
	case len(s.stages) == maxStages:
		return fmt.Errorf("a Dockerfile may have at most %d stages", maxStages)
	case len(from.words) == 3 && strings.EqualFold(from.words[1], "AS"):
		added.name = from.words[2]
	case len(from.words) != 1:
		return errors.New("write FROM IMAGE, or FROM IMAGE AS NAME")
	}
	s.stages = append(s.stages, added)
	return nil
}

func (s *search) addArguments(words []string) error {
	for _, word := range words {
		name, fallback, hasDefault := strings.Cut(word, "=")
		value, isGiven := s.given[name]
		if !isGiven && !hasDefault {
			continue
		}
		if !isGiven {
			var err error
			if value, err = expand(fallback, s.escape, s.variables); err != nil {
				return err
			}
		}
		if len(s.variables) > maxArguments {
			return fmt.Errorf("at most %d arguments may come before the first FROM", maxArguments)
		}
		s.variables[name] = value
	}
	return nil
}

// sourcesOf returns what COPY --from and RUN --mount name. BuildKit allows no variable there.
func sourcesOf(found instruction) (sources []string) {
	for _, word := range found.words {
		if !isFlag(word) {
			break
		}
		flag, value, _ := strings.Cut(removeQuotes(word), "=")
		if found.name == "COPY" && flag == "--from" {
			sources = append(sources, value)
		}
		if found.name != "RUN" || flag != "--mount" {
			continue
		}
		for option := range strings.SplitSeq(value, ",") {
			if key, source, _ := strings.Cut(option, "="); strings.EqualFold(key, "from") {
				sources = append(sources, source)
			}
		}
	}
	return sources
}

// lastNamed returns the last of the first so many stages that has a name, or -1.
func (s *search) lastNamed(name string, count int) int {
	for i, candidate := range slices.Backward(s.stages[:count]) {
		if candidate.name != "" && strings.EqualFold(candidate.name, name) {
			return i
		}
	}
	return -1
}

func (s *search) target(name string) (int, error) {
	if len(s.stages) == 0 {
		return 0, errors.New("it has no FROM")
	}
	if name == "" {
		return len(s.stages) - 1, nil
	}
	if i := s.lastNamed(name, len(s.stages)); i >= 0 {
		return i, nil
	}
	return 0, fmt.Errorf("it has no stage named %q", name)
}

func (s *search) visit(index int) error {
	if s.visited[index] {
		return nil
	}
	s.visited[index] = true
	current := s.stages[index]
	base, err := expand(current.from.words[0], s.escape, s.variables)
	if err == nil && base == "" {
		err = errors.New("the image's name is empty; give its argument a value")
	}
	if err != nil {
		return fmt.Errorf("line %d: %w", current.from.line, err)
	}
	if err := s.need(base, s.lastNamed(base, index)); err != nil {
		return err
	}
	for _, source := range current.sources {
		other, err := strconv.Atoi(source)
		if err != nil {
			other = s.lastNamed(source, len(s.stages))
		} else if other < 0 || other >= len(s.stages) {
			return fmt.Errorf("there is no stage %d to copy from", other)
		}
		if err := s.need(source, other); err != nil {
			return err
		}
	}
	return nil
}

// MaxImages bounds the images of one build. Each is a disk of the builder's, which has room for 16.
const MaxImages = 13

// need visits a stage, or with -1 notes an image.
func (s *search) need(name string, index int) error {
	if index >= 0 {
		return s.visit(index)
	}
	if name == "scratch" || name == "" || slices.Contains(s.images, name) {
		return nil
	}
	if len(s.images) == MaxImages {
		return fmt.Errorf("a build may use at most %d images", MaxImages)
	}
	s.images = append(s.images, name)
	return nil
}
