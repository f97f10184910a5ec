package dlp

import (
	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/scan"
	"github.com/sluice-run/sluice/internal/scan/detections"
)

// releaseSafe answers with as much of a stream as is safe to release.
func releaseSafe(scanner *scan.Scanner, request *innerv1.ScanRequest, options scan.Options) (*innerv1.ScanResponse, error) {
	step, afresh, err := advance(scanner, request, options)
	if err != nil {
		return nil, err
	}
	response := &innerv1.ScanResponse{
		Released: step.Out,
		Consumed: int64(step.Consumed),
		Cursor:   step.Cursor,
		Blocked:  step.Blocked,
		Event:    request.Event,
		Afresh:   afresh,
	}
	for _, finding := range step.Findings {
		if finding.Category != scan.Marker {
			response.Detections = detections.Add(response.Detections, detections.Of(finding))
		}
	}
	return response, nil
}

// survey answers with where the findings are. It goes on past one that policy blocks.
func survey(scanner *scan.Scanner, request *innerv1.ScanRequest, options scan.Options) (*innerv1.ScanResponse, error) {
	decide := options.Decide
	options.Decide = withoutBlocks(decide)
	step, err := scanner.Step(request.Cursor, request.Data, request.Final, options)
	if err != nil {
		return nil, err
	}
	response := &innerv1.ScanResponse{Consumed: int64(step.Consumed), Cursor: step.Cursor}
	for _, edit := range step.Edits {
		response.Edits = append(response.Edits, &innerv1.ScanEdit{From: edit.From, To: edit.To, Text: edit.Text})
	}
	for _, f := range step.Findings {
		if f.Category == scan.Marker {
			continue
		}
		action, err := decide(f)
		if err != nil {
			return nil, err
		}
		response.Findings = append(response.Findings, &innerv1.ScanFinding{
			Class: f.Class, Category: f.Category, Offset: f.Offset, Length: f.Length,
			Fingerprint: f.Fingerprint, Confidence: string(f.Confidence), Action: string(action),
		})
	}
	return response, nil
}

// withoutBlocks masks what decide would block.
func withoutBlocks(decide func(scan.Finding) (scan.Action, error)) func(scan.Finding) (scan.Action, error) {
	return func(finding scan.Finding) (scan.Action, error) {
		action, err := decide(finding)
		if action == scan.Block {
			action = scan.Redact
		}
		return action, err
	}
}

// sift answers with which of some texts have a finding. No policy is asked.
func sift(scanner *scan.Scanner, texts [][]byte) (*innerv1.ScanResponse, error) {
	response := new(innerv1.ScanResponse)
	for _, text := range texts {
		step, err := scanner.Scan(text, scan.Options{Whole: true})
		if err != nil {
			return nil, err
		}
		response.HasFindings = append(response.HasFindings, len(step.Findings) > 0)
	}
	return response, nil
}

// advance scans the next part of a stream.
//
// A session's stream runs on from turn to turn, so the end of one turn's output
// could hide a secret at the start of the next, as "x" hides "AKIA…" in
// "xAKIA…". Such a turn's output is therefore scanned by itself as well.
func advance(
	scanner *scan.Scanner, request *innerv1.ScanRequest, options scan.Options,
) (step scan.Step, afresh *innerv1.ScanPlace, err error) {
	switch hints := request.Terminal; {
	case hints != nil:
		step, err = scanner.StepTerminal(request.Cursor, request.Data, scan.Terminal{
			Cols: int(hints.Cols), Echoed: int(hints.Echoed), Burst: int(hints.Burst), Keyed: hints.Keyed,
			Final: request.Final, Stopped: request.Stopped,
		}, options)
	case request.Stopped:
		step, err = scanner.Stop(request.Cursor, request.Data, options)
	case request.Final && request.Lasting:
		step, err = scanner.Flush(request.Cursor, request.Data, options)
	default:
		step, err = scanner.Step(request.Cursor, request.Data, request.Final, options)
	}
	if err != nil || request.Afresh == nil {
		return step, nil, err
	}
	pending := append(request.Afresh.Pending, step.Out...)
	var second scan.Step
	if request.Stopped {
		second, err = scanner.Stop(request.Afresh.Cursor, pending, options)
	} else {
		second, err = scanner.Step(request.Afresh.Cursor, pending, request.Final || step.Blocked, options)
	}
	step.Out, step.Blocked = second.Out, step.Blocked || second.Blocked
	for _, finding := range second.Findings {
		if finding.Action != scan.Allow { // The first scan has reported those.
			step.Findings = append(step.Findings, finding)
		}
	}
	return step, &innerv1.ScanPlace{Cursor: second.Cursor, Pending: pending[second.Consumed:]}, err
}
