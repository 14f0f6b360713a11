// Unsaved edits, held field by field on top of the saved values, so that a reload of those loses none.

const isEqual = (first, second) => JSON.stringify(first) === JSON.stringify(second);

export class Draft {
  #saved = new Map();
  /** By field: its new `value`, and the `original` that the user saw. */
  #edits = new Map();

  get hasEdits() {
    return this.#edits.size > 0;
  }

  listFields = () => [...new Set([...this.#saved.keys(), ...this.#edits.keys()])];
  get = (field) => (this.#edits.has(field) ? this.#edits.get(field).value : this.#saved.get(field));
  getEdits = () => new Map([...this.#edits].map(([field, { value }]) => [field, value]));
  discard = (fields = [...this.#edits.keys()]) => fields.forEach((field) => this.#edits.delete(field));

  set(field, value) {
    const { original } = this.#edits.get(field) ?? { original: this.#saved.get(field) };
    if (isEqual(value, this.#saved.get(field))) this.#edits.delete(field);
    else this.#edits.set(field, { value, original });
  }

  /** Replaces the saved values. */
  rebase(saved) {
    this.#saved = saved;
    for (const [field, { value }] of this.#edits) this.set(field, value);
  }

  /** The edited fields that were also changed elsewhere. */
  listConflicts() {
    return [...this.#edits].filter(([field, { original }]) => !isEqual(original, this.#saved.get(field))).map(([field]) => field);
  }

  /** Clears `savedEdits`, but keeps what was typed while they were being saved. */
  commit(savedEdits) {
    for (const [field, savedValue] of savedEdits) {
      const value = this.get(field);
      this.#edits.delete(field);
      if (!isEqual(value, savedValue)) this.#edits.set(field, { value, original: savedValue });
    }
  }
}
