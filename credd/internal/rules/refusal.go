package rules

import (
	"encoding/json"
	"net/http"
	"time"
)

// A Refusal is why a request is not sent.
type Refusal struct {
	Reason string

	// RetryAfter is zero unless waiting would help.
	RetryAfter time.Duration

	// Status is zero, for a 403, unless the client is only to ask in another way. That is not journalled.
	Status int

	// Answer, if set, is what the guest gets in place of a 403, for a client that would not show one.
	Answer *Answer
}

// Error makes a Refusal the error of a body that is refused while it is read.
func (r *Refusal) Error() string { return r.Reason }

// An Answer is a refusal in the client's own protocol.
type Answer struct {
	Status      int
	ContentType string
	Body        []byte
}

// apiError has the fields in which the clients of Anthropic, OpenAI, Google and AWS look for an error.
type apiError struct {
	Type    string `json:"type"`
	Message string `json:"message"`
	Error   struct {
		Type    string `json:"type"`
		Status  string `json:"status"`
		Message string `json:"message"`
	} `json:"error"`
}

// RefuseModelRequest returns a refusal that agents show, and do not try again. They retry a 403 or a 429, or take it
// for a fault in their login, so this is a 400.
func RefuseModelRequest(reason string) *Refusal {
	body := apiError{Type: "error", Message: "quoll: " + reason}
	body.Error.Type = "invalid_request_error"
	body.Error.Status = "FAILED_PRECONDITION"
	body.Error.Message = body.Message
	encoded, _ := json.Marshal(body) // It has only strings.
	answer := &Answer{Status: http.StatusBadRequest, ContentType: "application/json", Body: encoded}
	return &Refusal{Reason: reason, Answer: answer}
}
