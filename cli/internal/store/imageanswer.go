package store

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

const imageAnswerVersion = 1

// An ImageAnswer records which registries one package manager in an image has said that it uses.
type ImageAnswer struct {
	Version int    `json:"version"`
	Image   string `json:"image"`
	Tool    string `json:"tool"`

	// Output is what the tool printed, which is a guest's word. Digest names the disk on which it ran, and is empty if
	// it has not been asked.
	Digest string `json:"digest"`
	Output string `json:"output"`

	// Agreed are the origins that the user has agreed to, for any image of that name.
	Agreed []string `json:"agreed"`
}

func (h *Home) imageAnswerPath(image, tool string) string {
	return filepath.Join(h.trusted(), fmt.Sprintf("image-%x-%s.json", sha256.Sum256([]byte(image)), tool))
}

// ImageAnswer returns what SetImageAnswer stored, or else an answer that has only its image and tool.
func (h *Home) ImageAnswer(image, tool string) (ImageAnswer, error) {
	answer, err := Load[ImageAnswer](h.imageAnswerPath(image, tool), imageAnswerVersion)
	if errors.Is(err, os.ErrNotExist) {
		return ImageAnswer{Version: imageAnswerVersion, Image: image, Tool: tool}, nil
	}
	return answer, err
}

// SetImageAnswer replaces the answer of that image and tool.
func (h *Home) SetImageAnswer(answer ImageAnswer) error {
	if err := os.MkdirAll(h.trusted(), 0o700); err != nil {
		return err
	}
	answer.Version = imageAnswerVersion
	return Save(h, h.imageAnswerPath(answer.Image, answer.Tool), answer)
}
