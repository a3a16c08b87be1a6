package rules

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
)

// maxLFSBatch holds about 600 objects. Git LFS asks for 100 at a time.
const maxLFSBatch = 64 << 10

// lfsBatch is a request of Git LFS's batch API, which says only in its body whether it reads or writes.
type lfsBatch struct {
	Operation string   `json:"operation"`
	Transfers []string `json:"transfers,omitempty"`
	HashAlgo  string   `json:"hash_algo,omitempty"`
	Ref       *struct {
		Name string `json:"name"`
	} `json:"ref,omitempty"`
	Objects []struct {
		OID  string `json:"oid"`
		Size int64  `json:"size"`
	} `json:"objects"`
}

// admitLFSDownload writes the request anew, so that the origin cannot find in it another operation than was checked.
func admitLFSDownload(request *http.Request) *Refusal {
	body, err := io.ReadAll(io.LimitReader(request.Body, maxLFSBatch+1))
	if len(body) > maxLFSBatch {
		return &Refusal{
			Reason: fmt.Sprintf("an LFS batch may have %d bytes; lower lfs.transfer.batchSize", maxLFSBatch),
		}
	}
	var batch lfsBatch
	if err != nil || json.Unmarshal(body, &batch) != nil {
		return refuseLFSUpload()
	}
	//guard:lfs-operation
	if batch.Operation != "download" {
		return refuseLFSUpload()
	}
	body, _ = json.Marshal(batch) // It has only strings and numbers.
	request.Body = io.NopCloser(bytes.NewReader(body))
	request.ContentLength = int64(len(body))
	request.TransferEncoding = nil
	request.Trailer = nil
	request.URL.RawQuery = "" // Some servers take parameters from there first.
	request.Header.Del("Content-Encoding")
	request.Header.Del("Content-Length")
	request.Header.Set("Content-Type", "application/vnd.git-lfs+json; charset=utf-8")
	return nil
}

func refuseLFSUpload() *Refusal { return &Refusal{Reason: "without :push, Git LFS may only download"} }
