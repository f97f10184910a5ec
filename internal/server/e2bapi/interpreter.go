package e2bapi

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/suggest"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// A codeContext is a kernel of the session, or for Bash a named shell. Each language has a default one, named after it.
type codeContext struct {
	ID       string `json:"id"`
	Language string `json:"language"`
	Cwd      string `json:"cwd"`
}

var languages = map[string]string{
	"": "python", "python": "python", "javascript": "javascript", "js": "javascript",
	"typescript": "typescript", "ts": "typescript", "bash": "bash",
}

func defaultContext(language string) (codeContext, error) {
	name, known := languages[strings.ToLower(strings.TrimSpace(language))]
	if !known {
		return codeContext{}, unsupported("the language "+suggest.Quote(language), "use python, javascript, typescript or bash")
	}
	return codeContext{ID: name, Language: name, Cwd: home}, nil
}

func (s *sandbox) context(id string) (found codeContext, err error) {
	if id == "default" || languages[id] == id {
		return defaultContext(languages[id])
	}
	if json.Unmarshal([]byte(s.session.Annotations[contextAnnotation+id]), &found) != nil {
		return found, notFound("there is no context %s", suggest.Quote(id))
	}
	return found, nil
}

// cell returns a turn of the context.
func (c codeContext) cell() *sluice.Request {
	r := &sluice.Request{Language: c.Language, Concurrent: true, Labels: map[string]string{contextLabel: c.ID}}
	switch {
	case c.Language == "bash":
		r.Shell = c.ID
	case c.ID != c.Language:
		r.Kernel = c.ID
	}
	return r
}

func (s *sandbox) createContext(w http.ResponseWriter, r *http.Request) error {
	var asked codeContext
	if err := readJSON(r, &asked); err != nil {
		return err
	}
	c, err := defaultContext(asked.Language)
	if err != nil {
		return err
	}
	// Ids sort in the order that they were made.
	c.ID = strconv.FormatInt(time.Now().UnixMicro(), 36) + "-" + strings.ToLower(rand.Text()[:8])
	c.Cwd = inHome(defaultUser, asked.Cwd)
	if err := s.change(r.Context(), &sluice.Request{Annotations: map[string]string{contextAnnotation + c.ID: asJSON(c)}}); err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, c)
}

func (s *sandbox) listContexts(w http.ResponseWriter, _ *http.Request) error {
	var made []string
	for name := range s.session.Annotations {
		if id, ok := strings.CutPrefix(name, contextAnnotation); ok {
			made = append(made, id)
		}
	}
	slices.Sort(made)
	var all []codeContext
	for _, id := range append([]string{"python", "javascript"}, made...) {
		if c, err := s.context(id); err == nil {
			all = append(all, c)
		}
	}
	return writeJSON(w, http.StatusOK, all)
}

func (s *sandbox) restartContext(w http.ResponseWriter, r *http.Request) error {
	return noContent(w, s.endContext(r, cellsAnnotation))
}

func (s *sandbox) removeContext(w http.ResponseWriter, r *http.Request) error {
	return noContent(w, s.endContext(r, cellsAnnotation, contextAnnotation))
}

// endContext ends the interpreter of the context that a request names, and forgets some of its annotations.
func (s *sandbox) endContext(r *http.Request, prefixes ...string) error {
	c, err := s.context(r.PathValue("id"))
	if err != nil {
		return err
	}
	turn := c.cell()
	turn.Restart, turn.Annotations, turn.Timeout = true, map[string]string{}, s.timeoutOf(time.Minute)
	for _, prefix := range prefixes {
		turn.Annotations[prefix+c.ID] = ""
	}
	_, err = s.run(r.Context(), s.turn(turn))
	return err
}

func (s *sandbox) execute(w http.ResponseWriter, r *http.Request) error {
	var body struct {
		Code      string            `json:"code"`
		ContextID string            `json:"context_id"`
		Language  string            `json:"language"`
		Env       map[string]string `json:"env_vars"`
	}
	if err := readJSON(r, &body); err != nil {
		return err
	}
	c, err := defaultContext(body.Language)
	if body.ContextID != "" {
		c, err = s.context(body.ContextID)
	}
	if err != nil {
		return err
	}
	ctx, out := r.Context(), newCellOutput(w)
	if strings.TrimSpace(body.Code) == "" {
		return out.line(map[string]any{"type": "end_of_execution"})
	}
	turn, count := s.cellTurn(c, body.Code, body.Env)
	result, err := s.Client.Stream(ctx, turn, out.event)
	out.stop()
	if err != nil { // A caller that has gone, as at its timeout, wants the context free for its next cell.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
		defer cancel()
		_, _ = s.Client.Cancel(ctx, turn.Id) // Its own timeout ends it otherwise.
	} else {
		err = s.finishCell(ctx, out, turn, result, count)
	}
	if err != nil && out.began {
		panic(http.ErrAbortHandler) // On a broken connection the SDKs ask whether the sandbox is still running.
	}
	if sessionEnded(err) {
		return notRunning()
	}
	return err
}

// unstartedSuffix follows the count of a context's cells while none of them has reached its interpreter.
const unstartedSuffix = " unstarted"

// countUnparsed counts a cell that does not parse, as a notebook does. Its own turn was refused, and so recorded nothing.
func (s *sandbox) countUnparsed(ctx context.Context, turn *sluice.Request, count int) {
	counted := strconv.Itoa(count)
	if turn.Cwd != "" {
		counted += unstartedSuffix
	}
	name := cellsAnnotation + turn.Labels[contextLabel]
	_ = s.change(ctx, &sluice.Request{Annotations: map[string]string{name: counted}}) // The cell's own error matters more.
}

// cellTurn returns the turn that runs some code as a context's next cell, and that cell's number.
func (s *sandbox) cellTurn(c codeContext, code string, env map[string]string) (turn *sluice.Request, count int) {
	turn = c.cell()
	turn.Code, turn.Env, turn.Timeout = code, map[string]string{}, s.timeoutOf(0)
	maps.Copy(turn.Env, env)
	if c.Language != "bash" {
		turn.Env[formsVariable] = wantedForms
	}
	counted, unstarted := strings.CutSuffix(s.session.Annotations[cellsAnnotation+c.ID], unstartedSuffix)
	count, _ = strconv.Atoi(counted)
	if count == 0 || unstarted { // After that, the interpreter is wherever its cells have left it.
		turn.Cwd = c.Cwd
	}
	turn.Annotations = map[string]string{cellsAnnotation + c.ID: strconv.Itoa(count + 1)}
	return s.turn(turn), count + 1
}

// finishCell sends what a cell displayed, and how it ended.
func (s *sandbox) finishCell(ctx context.Context, out *cellOutput, turn *sluice.Request, result *sluice.Result, count int) error {
	if refused := refusalOf(result); sessionEnded(refused) || result.Status == sluicev1.Status_STATUS_INVALID {
		return refused
	}
	lines := append(out.rest(), map[string]any{"type": "number_of_executions", "execution_count": count})
	for _, display := range result.Displays {
		line, err := s.resultOf(ctx, display)
		if err != nil {
			return err
		}
		lines = append(lines, line)
	}
	if failure := errorOf(result); failure != nil {
		lines = append(lines, map[string]any{"type": "error", "name": failure.Name, "value": failure.Message, "traceback": failure.Traceback})
	}
	if doesNotParse(result) {
		s.countUnparsed(ctx, turn, count)
	}
	if result.StateLost { // Its next cell starts a new interpreter.
		s.session.Annotations[cellsAnnotation+turn.Labels[contextLabel]] = strconv.Itoa(count)
		if err := s.forgetCells(ctx); err != nil {
			return err
		}
	}
	for _, line := range append(lines, map[string]any{"type": "end_of_execution"}) {
		if err := out.line(line); err != nil {
			return err
		}
	}
	return nil
}

// errorNames are those of the errors that are Sluice's own. A framework shows them to its model as it does any other.
var errorNames = map[sluicev1.Status]string{
	sluicev1.Status_STATUS_DENIED: "SluiceDenied", sluicev1.Status_STATUS_HELD: "SluiceHeld",
	sluicev1.Status_STATUS_BLOCKED: "SluiceBlocked", sluicev1.Status_STATUS_TIMEOUT: "TimeoutError",
	sluicev1.Status_STATUS_OUT_OF_MEMORY: "MemoryError",
}

// errorOf returns why a cell did not succeed, or nil.
func errorOf(result *sluice.Result) *sluicev1.Exception {
	refused := refusalOf(result)
	name := cmp.Or(errorNames[result.Status], "SluiceError")
	var message string
	switch {
	case refused == nil:
		return nil
	case result.Status == sluicev1.Status_STATUS_FAILED && result.Error != nil:
		return result.Error
	case result.Status == sluicev1.Status_STATUS_FAILED && !hasRule(refused, "cwd"):
		name, message = "ExitError", "exit status "+strconv.Itoa(int(result.ExitCode))
	case doesNotParse(result):
		name, message = "SyntaxError", sentences(result.Reasons)
	default:
		message = refused.Error()
	}
	return &sluicev1.Exception{Name: name, Message: message, Traceback: name + ": " + message}
}
