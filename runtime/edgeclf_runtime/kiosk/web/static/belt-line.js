// Draws the line at which a belt's items are sorted.

/** `area` is the belt's part of `canvas`, as fractions. `axisDegrees` is the axis of travel on the canvas. */
export function drawBeltLine(canvas, [left, top, right, bottom], axisDegrees) {
  const context = canvas.getContext("2d");
  const [width, height] = [canvas.width * (right - left), canvas.height * (bottom - top)];
  const length = Math.hypot(width, height);
  context.save();
  context.setTransform(1, 0, 0, 1, canvas.width * left, canvas.height * top);
  context.beginPath();
  context.rect(0, 0, width, height);
  context.clip();
  context.translate(width / 2, height / 2);
  context.rotate((axisDegrees * Math.PI) / 180);
  // The outline keeps it visible on any belt.
  for (const [colour, thickness] of [["#000", length / 80], ["#ffd400", length / 160]]) {
    context.fillStyle = colour;
    context.fillRect(-thickness / 2, -length / 2, thickness, length);
  }
  context.restore();
}
