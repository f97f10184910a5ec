package reader

import (
	"bytes"
	"errors"
	"io"
	"os"
	"strings"
	"time"

	"github.com/klippa-app/go-pdfium"
	pdferrors "github.com/klippa-app/go-pdfium/errors"
	"github.com/klippa-app/go-pdfium/references"
	"github.com/klippa-app/go-pdfium/requests"
	"github.com/klippa-app/go-pdfium/webassembly"
	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"

	"github.com/sluice-run/sluice/internal/scan/unpack/internal/format"
)

// A pdfReader runs PDFium, Chromium's PDF library, as WebAssembly with no file system.
type pdfReader struct {
	cacheDir string
	pool     pdfium.Pool
}

// start compiles PDFium, which takes seconds unless the cache has it. A cache that does not work costs only that time.
func (r *pdfReader) start() (err error) {
	runtime := wazero.NewRuntimeConfig().WithCoreFeatures(api.CoreFeaturesV2 | experimental.CoreFeaturesExceptionHandling)
	config := webassembly.Config{MaxTotal: 1, FSConfig: wazero.NewFSConfig(), Stdout: io.Discard, Stderr: io.Discard}
	if r.cacheDir != "" {
		if cache, err := wazero.NewCompilationCacheWithDir(r.cacheDir); err == nil {
			config.RuntimeConfig = runtime.WithCompilationCache(cache)
			if r.pool, err = webassembly.Init(config); err == nil {
				return nil
			}
			_ = os.RemoveAll(r.cacheDir) // It is damaged, and the next child fills it again.
		}
	}
	config.RuntimeConfig = runtime
	r.pool, err = webassembly.Init(config)
	return err
}

func (r *pdfReader) read(out *output, file *io.SectionReader) error {
	if r.pool == nil && r.start() != nil {
		return format.ReasonLimit
	}
	instance, err := r.pool.GetInstance(time.Minute)
	if err != nil {
		return format.ReasonLimit
	}
	defer instance.Close()
	opened, err := instance.OpenDocument(&requests.OpenDocument{FileReader: file, FileReaderSize: file.Size()})
	if errors.Is(err, pdferrors.ErrPassword) || errors.Is(err, pdferrors.ErrSecurity) {
		return format.ReasonEncrypted
	}
	if err != nil {
		return err
	}
	d := &pdfDocument{Pdfium: instance, ref: opened.Document, out: out}
	return errors.Join(d.pages(), d.attachments(), d.xfaForms(), d.objects())
}

type pdfDocument struct {
	pdfium.Pdfium
	ref references.FPDF_DOCUMENT
	out *output
}

func (d *pdfDocument) pages() error {
	count, err := d.FPDF_GetPageCount(&requests.FPDF_GetPageCount{Document: d.ref})
	if err != nil {
		return err
	}
	for i := range count.PageCount {
		page := requests.Page{ByIndex: &requests.PageByIndex{Document: d.ref, Index: i}}
		if err := errors.Join(d.pageText(page), d.pageAttachments(page)); err != nil {
			return err
		}
	}
	return nil
}

// plainText undoes PDFium's line ends, and its marks for a hyphen at the end of a line.
var plainText = strings.NewReplacer("\r\n", "\n", "\x02", "-", "\uFFFE", "-")

func (d *pdfDocument) pageText(page requests.Page) error {
	loaded, err := d.FPDFText_LoadPage(&requests.FPDFText_LoadPage{Page: page})
	if err != nil {
		return err
	}
	defer d.FPDFText_ClosePage(&requests.FPDFText_ClosePage{TextPage: loaded.TextPage}) //nolint:errcheck // The instance is closed soon.
	count, err := d.FPDFText_CountChars(&requests.FPDFText_CountChars{TextPage: loaded.TextPage})
	if err != nil {
		return err
	}
	if count.Count <= 0 { // It is a scan or a drawing.
		d.out.uninspected(format.ReasonImage)
		return nil
	}
	text, err := d.FPDFText_GetText(&requests.FPDFText_GetText{TextPage: loaded.TextPage, Count: count.Count})
	if err != nil {
		return err
	}
	d.out.line("text", plainText.Replace(text.Text))
	return nil
}

func (d *pdfDocument) pageAttachments(page requests.Page) error {
	count, err := d.FPDFPage_GetAnnotCount(&requests.FPDFPage_GetAnnotCount{Page: page})
	if err != nil {
		return err
	}
	for i := range count.Count {
		found, err := d.FPDFPage_GetAnnot(&requests.FPDFPage_GetAnnot{Page: page, Index: i})
		if err != nil {
			continue // The entry is null.
		}
		file, err := d.FPDFAnnot_GetFileAttachment(&requests.FPDFAnnot_GetFileAttachment{Document: d.ref, Annotation: found.Annotation})
		if err != nil {
			continue // It is another kind of annotation.
		}
		if err := d.attachment(file.Attachment); err != nil {
			return err
		}
	}
	return nil
}

func (d *pdfDocument) attachments() error {
	count, err := d.FPDFDoc_GetAttachmentCount(&requests.FPDFDoc_GetAttachmentCount{Document: d.ref})
	if err != nil {
		return err
	}
	for i := range count.AttachmentCount {
		found, err := d.FPDFDoc_GetAttachment(&requests.FPDFDoc_GetAttachment{Document: d.ref, Index: i})
		if err != nil {
			return err
		}
		if err := d.attachment(found.Attachment); err != nil {
			return err
		}
	}
	return nil
}

func (d *pdfDocument) attachment(ref references.FPDF_ATTACHMENT) error {
	file, err := d.FPDFAttachment_GetFile(&requests.FPDFAttachment_GetFile{Attachment: ref})
	if err != nil {
		return err
	}
	return d.out.file("attachment", bytes.NewReader(file.Contents))
}

func (d *pdfDocument) xfaForms() error {
	count, err := d.FPDF_GetXFAPacketCount(&requests.FPDF_GetXFAPacketCount{Document: d.ref})
	if err != nil {
		return err
	}
	for i := range count.Count {
		packet, err := d.FPDF_GetXFAPacketContent(&requests.FPDF_GetXFAPacketContent{Document: d.ref, Index: i})
		if err != nil {
			return err
		}
		d.out.line("form", string(packet.Content))
	}
	return nil
}

// objects reads metadata, annotations, form fields, bookmarks and links. PDFium can look up
// only the keys that its caller knows, so they are read from a copy, which it writes in plain form.
func (d *pdfDocument) objects() error {
	var plain bytes.Buffer
	_, err := d.FPDF_SaveAsCopy(&requests.FPDF_SaveAsCopy{Document: d.ref, Flags: requests.SaveFlagRemoveSecurity, FileWriter: &plain})
	if err != nil {
		return err
	}
	readPDFObjects(d.out, plain.Bytes())
	return nil
}
