"""Outline files as QuPath, ASAP and ImageScope write them."""

import json

WHOLE = (0, 0, 100, 100)


def ring(x, y, width, height):
    return [[x, y], [x + width, y], [x + width, y + height], [x, y + height]]


def asap(outlines):
    def annotation(group, points):
        # Shuffled, since `Order` decides.
        numbered = sorted(enumerate(points), key=lambda item: item[0] % 2)
        lines = "".join(f'<Coordinate Order="{n}" X="{x}" Y="{y}"/>' for n, (x, y) in numbered)
        head = f'<Annotation Type="Polygon" PartOfGroup="{group}">'
        return f"{head}<Coordinates>{lines}</Coordinates></Annotation>"

    body = "".join(annotation(*outline) for outline in outlines)
    return f"<ASAP_Annotations><Annotations>{body}</Annotations></ASAP_Annotations>"


def features(outlines):
    return [
        {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [[*points, points[0]]]},
            "properties": {"classification": {"name": group}},
        }
        for group, points in outlines
    ]


def geojson(outlines):
    return json.dumps({"type": "FeatureCollection", "features": features(outlines)})


def imagescope(layers):
    """Layers are (name, regions), and regions (points, attributes)."""

    def region(points, attributes):
        vertices = "".join(f'<Vertex X="{x}" Y="{y}" Z="0"/>' for x, y in points)
        return f"<Region {attributes}><Attributes/><Vertices>{vertices}</Vertices></Region>"

    body = "".join(
        f'<Annotation Id="{number}" Name="{name}" Type="4"><Attributes/><Regions>'
        f"<RegionAttributeHeaders/>{''.join(region(*each) for each in regions)}"
        "</Regions><Plots/></Annotation>"
        for number, (name, regions) in enumerate(layers, 1)
    )
    return f'<Annotations MicronsPerPixel="0.499000">{body}</Annotations>'


def pen(*box, negative=0, text=""):
    return ring(*box), f'Type="0" Text="{text}" NegativeROA="{negative}"'
